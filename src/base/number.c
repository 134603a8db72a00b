/*
 * number.c
 *	  Numbers in settings and properties.
 */
#include "base/number.h"

#include <errno.h>
#include <stdlib.h>

bool
ursa_parse_integer(const char *text, int64_t *value)
{
	char *end;

	if (text == NULL || (*text != '-' && (*text < '0' || *text > '9')))
		return false;
	errno = 0;
	*value = strtoll(text, &end, 10);
	return errno == 0 && *end == '\0';
}
