/*
 * versions.c
 *	  The numbered metadata files of the built-in catalog.
 */
#include "sink/iceberg/versions.h"

#include <stdlib.h>

#include "base/memory.h"
#include "sink/iceberg/metadata.h"

#define DEFAULT_PREVIOUS_VERSIONS 100

bool
iceberg_parse_version(const char *uri, IcebergVersion *version)
{
	const char *slash = strrchr(uri, '/');
	char *end;

	if (slash == NULL || slash[1] != 'v' || slash[2] < '1' || slash[2] > '9')
		return false;
	*version = (IcebergVersion){uri, (int) (slash - uri), strtoll(slash + 2, &end, 10)};
	return strcmp(end, ICEBERG_VERSION_SUFFIX) == 0 && version->number < INT64_MAX;
}

/* The log of a table that was copied here names the original's files. */
static bool
is_older_sibling(const char *uri, const char *newer_uri)
{
	IcebergVersion version;
	IcebergVersion newer;

	return uri != NULL && iceberg_parse_version(uri, &version) &&
		   iceberg_parse_version(newer_uri, &newer) && version.number < newer.number &&
		   version.directory_length == newer.directory_length &&
		   strncmp(uri, newer_uri, newer.directory_length) == 0;
}

bool
iceberg_log_version(json_object *metadata, const char *previous, int64_t timestamp,
					ByteBuffer *dropped)
{
	json_object *log = document_array(metadata, "metadata-log");
	int64_t limit;
	int excess;

	if (log == NULL && !document_put(metadata, "metadata-log", log = json_object_new_array()))
		return false;
	if (previous == NULL)
		return true;
	if (!document_push(log,
					   document_build(dropped->allocator, "{'timestamp-ms':%l,'metadata-file':%s}",
									  timestamp, previous)))
		return false;

	if (!ursa_parse_integer(iceberg_property(metadata, ICEBERG_PREVIOUS_VERSIONS_KEY), &limit))
		limit = DEFAULT_PREVIOUS_VERSIONS;
	excess = (int) URSA_MAX(document_length(log) - URSA_MAX(limit, 1), 0);
	for (int i = 0; i < excess; i++)
	{
		const char *uri = document_string(document_item(log, i), "metadata-file");

		if (!is_older_sibling(uri, previous))
			continue;
		uri = ursa_strdup(dropped->allocator, uri);
		dropped->failed |= uri == NULL;
		buffer_append(dropped, (const void *) &uri, sizeof(uri));
	}
	return !dropped->failed && (excess == 0 || json_object_array_del_idx(log, 0, excess) == 0);
}
