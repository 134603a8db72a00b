/*
 * layout.c
 *	  What the archive's layouts have in common.
 */
#include "sink/archive/layout.h"

#include <stdarg.h>
#include <stdio.h>

bool
archive_damaged(UrsaStatus *status, const char *format, ...)
{
	char how[sizeof(status->message)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(how, sizeof(how), format, arguments);
	va_end(arguments);
	ursa_fail(status, URSA_BAD_CONFIG, URSA_LAKEHOUSE_TABLE_CORRUPTED_ERROR, "XX001",
			  "the archive is damaged: %s", how);
	return ursa_hint(status, "Restore its data files from a backup.  If they are sound, delete its "
							 "directory \"index\", which is then rebuilt from them.");
}

bool
archive_check_columns(const UrsaField *schema, int first, const UrsaField *columns, int count,
					  UrsaStatus *status)
{
	for (int i = 0; i < count; i++)
	{
		if (first < 0 || first + i >= schema->child_count ||
			strcmp(schema->children[first + i].name, columns[i].name) != 0 ||
			schema->children[first + i].type != columns[i].type)
			return archive_damaged(status, "a file lacks the column \"%s\"", columns[i].name);
	}
	return true;
}
