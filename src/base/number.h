/*
 * number.h
 *	  Numbers in settings and properties.
 */
#ifndef URSA_BASE_NUMBER_H
#define URSA_BASE_NUMBER_H

#include "ursa_mat/base.h"

/* Parses all of a decimal integer.  False for NULL and for any other text. */
extern bool ursa_parse_integer(const char *text, int64_t *value);

#endif /* URSA_BASE_NUMBER_H */
