/*
 * jobs.c
 *	  What the drivers' JSON input has in common.
 */
#include "support/jobs.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "format/schema.h"

json_object *
read_document(void)
{
	char *line = NULL;
	size_t capacity = 0;
	json_object *document =
		getline(&line, &capacity, stdin) > 0 ? document_parse(bytes_of_text(line)) : NULL;

	free(line);
	return document;
}

void
parse_field(UrsaAllocator *arena, json_object *json, UrsaField *field)
{
	const char *type = document_string(json, "type");
	json_object *children = document_array(json, "children");

	field->name = document_string(json, "name");
	field->id = (int32_t) document_int(json, "id", 0);
	field->required = document_bool(json, "required", false);
	if (!field_parse_type(type, field))
		field->type = strcmp(type, "struct") == 0 ? URSA_TYPE_STRUCT
					  : strcmp(type, "list") == 0 ? URSA_TYPE_LIST
					  : strcmp(type, "map") == 0  ? URSA_TYPE_MAP
												  : URSA_TYPE_OPAQUE;
	field->child_count = document_length(children);
	field->children = ursa_alloc(arena, field->child_count * sizeof(UrsaField));
	for (int i = 0; i < field->child_count; i++)
		parse_field(arena, json_object_array_get_idx(children, i), &field->children[i]);
}
