/*
 * jobs.h
 *	  What the drivers' JSON input has in common.
 */
#ifndef URSA_TEST_JOBS_H
#define URSA_TEST_JOBS_H

#include "base/document.h"
#include "ursa_mat/schema.h"

/* The next line of standard input, or NULL. */
extern json_object *read_document(void);

/* A Field of lake_rows.py.  Its names point into the document. */
extern void parse_field(UrsaAllocator *arena, json_object *json, UrsaField *field);

#endif /* URSA_TEST_JOBS_H */
