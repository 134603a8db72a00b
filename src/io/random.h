/*
 * random.h
 *	  Random names.
 */
#ifndef URSA_IO_RANDOM_H
#define URSA_IO_RANDOM_H

#include "ursa_mat/base.h"

/* Makes a version 4 UUID. */
extern bool ursa_random_uuid(char uuid[URSA_UUID_SIZE], UrsaStatus *status);

/* Makes a positive number. */
extern bool ursa_random_id(int64_t *id, UrsaStatus *status);

#endif /* URSA_IO_RANDOM_H */
