/*
 * evolution.h
 *	  The built-in evolution manager.
 */
#ifndef URSA_SERDE_EVOLUTION_H
#define URSA_SERDE_EVOLUTION_H

#include "ursa_mat/schema.h"

/*
 * Its diff pairs columns by ID, and by name where either has none.  A new or
 * dropped struct is one change, not one for each field.  Without a table every
 * column is reported as added; creating a table is no evolution, so callers do
 * not take those changes to permit.
 */
extern const UrsaEvolutionManager evolution_manager;

/* Whether a column can take a type that is no promotion, by having each of its values converted. */
extern bool evolution_is_rewrite(const UrsaField *from, const UrsaField *to);

/* Makes a promotion.  A default that grows with it moves to "room". */
extern void evolution_promote(UrsaField *column, const UrsaField *to, int64_t *room);

#endif /* URSA_SERDE_EVOLUTION_H */
