/*
 * crc32c.h
 *	  The Castagnoli checksum.
 */
#ifndef URSA_FORMAT_CRC32C_H
#define URSA_FORMAT_CRC32C_H

#include "ursa_mat/base.h"

extern uint32_t ursa_crc32c(UrsaBytes bytes);

/* The same without the processor's help. */
extern uint32_t ursa_crc32c_portable(UrsaBytes bytes);

#endif /* URSA_FORMAT_CRC32C_H */
