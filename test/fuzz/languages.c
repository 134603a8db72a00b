/*
 * languages.c
 *	  Targets for records and their schemas: JSON, JSON Schema, Avro, Protobuf and Debezium.
 */
#include "records.h"

#include <stdio.h>

#include "format/avro/binary.h"
#include "support/avro_text.h"

#define FRAME "\0\0\0\0\x65"

/* A row of the table of WITH_TABLE. */
#define EVERY_TYPE                                                                              \
	"{`id`:1,`b`:true,`i`:-7,`f`:1.5,`d`:2.5e-3,`n`:12.25,`day`:`2024-02-29`,`t`:`23:59:59.5`," \
	"`ts`:`2024-01-01 00:00:00`,`tz`:`2024-01-01T00:00:00.123+05:30`,"                          \
	"`ns`:`2262-01-01T00:00:00.123456789Z`,`s`:`\\u00e9\\ud83d\\ude00\\n\xc3\xa9`,"             \
	"`u`:`123e4567-e89b-12d3-a456-426614174000`,`x`:`AAE=`,`y`:`/+8`,`l`:[1,2],`m`:{`k`:null}," \
	"`r`:{`a`:9223372036854775807}}"

static void
seed_texts(FuzzSeeds *seeds, int options, const char *const *parts)
{
	fuzz_begin_records(seeds, options, parts);
	fuzz_end_seed(seeds);
}

static void
seed_json(FuzzSeeds *seeds)
{
	static const char *const typed[][2] = {
		{"epoch_millis", "{`a`:{`v`:1700000000000}}"},
		{"epoch_seconds", "{`a`:{`v`:1.25}}"},
		{"json", "{`a`:{`v`:[{`k` : false}]}}"},
		{"decimal(38,10)[]", "{`a`:{`v`:[-1.5e3,`2`]}}"},
		{"text", "{`a`:{`v`:`t`}}"},
	};

	seed_texts(seeds, 0, TEXTS(EVERY_TYPE));
	seed_texts(seeds, WITH_TABLE, TEXTS(EVERY_TYPE, "{`id`:2,`new`:[[{`a`:1}]]}"));
	seed_texts(seeds, WITH_REWRITES,
			   TEXTS("{`a`:1,`A`:null,``:[]}", " {`a` : 1.5, `A`:{}, ``:[`x`], `_key`:0}\r\n"));
	seed_texts(seeds, WITH_KEYS, TEXTS("{`k`:1}", "{`v`:1}", "", "{`v`:2}"));
	seed_texts(seeds, WITH_UPSERTS, TEXTS("{`id`:`a`,`v`:1}", "{`v`:2,`id`:`a`}"));
	seed_texts(seeds, WITH_UPSERTS | WITH_KEYS,
			   TEXTS("{`id`:1}", "{`id`:1,`v`:1}", "{`id`:1}", ""));
	for (size_t i = 0; i < URSA_LENGTH_OF(typed); i++)
		seed_texts(seeds, WITH_COLUMN_TYPE, TEXTS("a.v", typed[i][0], typed[i][1]));
}

static bool
parse_json(FuzzRun *run, UrsaBytes input)
{
	return fuzz_encode(run, input, (Encoding){0});
}

const FuzzTarget fuzz_json = {"json", seed_json, parse_json};

static void
seed_json_schema(FuzzSeeds *seeds)
{
	seed_texts(
		seeds, 0,
		TEXTS("{`type`:`object`,`required`:[`id`],`additionalProperties`:false,`properties`:"
			  "{`id`:{`type`:`integer`,`default`:1},`e`:{`enum`:[`a`,null]},`c`:{`const`:1},"
			  "`day`:{`type`:`string`,`format`:`date`},`t`:{`type`:`string`,`format`:`time`},"
			  "`tz`:{`anyOf`:[{`type`:`null`},{`type`:`string`,`format`:`date-time`}]},"
			  "`o`:{`oneOf`:[{`type`:`boolean`},{`type`:[`number`,`string`]}]},`any`:true}}",
			  "{`id`:1,`e`:`a`,`day`:`2024-01-01`,`t`:`00:00:01+01:00`,"
			  "`tz`:`1970-01-01T01:00:00Z`,`o`:1.5,`any`:{},`c`:1}"));
	seed_texts(
		seeds, 0,
		TEXTS("{`allOf`:[{`$ref`:`#/$defs/a%20b`},{`properties`:{`kids`:{`items`:{`$ref`:`#`}},"
			  "`by`:{`type`:`object`,`additionalProperties`:{`$ref`:`#/$defs/a%20b`}}}}],"
			  "`$defs`:{`a b`:{`properties`:{`n`:{`type`:`number`}}}}}",
			  "{`n`:1,`kids`:[{`kids`:[]}],`by`:{`k`:{`n`:2,`z~`:[]}},`x/y`:1}"));
	seed_texts(seeds, WITH_REFERENCE | WITH_TWO_SCHEMAS | WITH_TABLE,
			   TEXTS("{`definitions`:{`n`:{`type`:`integer`}}}",
					 "{`properties`:{`id`:{`$ref`:`other#/definitions/n`}}}",
					 ("{`properties`:{`id`:{`type`:`integer`},`p`:{`prefixItems`:[{}]},"
					  "`q`:{`patternProperties`:{`^a`:{}}}}}"),
					 "{`id`:1}", "{`id`:2,`p`:[1],`q`:{`a`:1}}"));
	fuzz_begin_records(seeds, WITH_FRAMES, TEXTS("{`type`:`array`,`items`:{`type`:`string`}}", ""));
	fuzz_append(seeds, FRAME "[\"a\"]");
	fuzz_end_seed(seeds);
}

static bool
parse_json_schema(FuzzRun *run, UrsaBytes input)
{
	return fuzz_encode(run, input, (Encoding){.language = URSA_SCHEMA_JSON});
}

const FuzzTarget fuzz_json_schema = {"json_schema", seed_json_schema, parse_json_schema};

/* Writes some value of a type.  Deep down, it takes the ways that end. */
static void
write_avro_value(ByteBuffer *out, const AvroType *type, int depth)
{
	int branch = depth < 4 ? type->member_count - 1 : 0;

	if (type->kind == AVRO_RECORD)
	{
		for (int i = 0; i < type->member_count; i++)
			write_avro_value(out, type->members[i].type, depth + 1);
	}
	else if (type->kind == AVRO_UNION)
	{
		avro_write_long(out, branch);
		write_avro_value(out, type->members[branch].type, depth + 1);
	}
	else if (type->kind == AVRO_ARRAY || type->kind == AVRO_MAP)
	{
		avro_write_long(out, 1);
		if (type->kind == AVRO_MAP)
			avro_write_string(out, "k");
		write_avro_value(out, type->members[0].type, depth + 1);
		avro_write_long(out, 0);
	}
	else if (type->logical == AVRO_UUID)
		avro_write_string(out, "123e4567-e89b-12d3-a456-426614174000");
	else if (type->kind == AVRO_STRING || type->kind == AVRO_BYTES)
		avro_write_string(out, type->logical == AVRO_BIG_DECIMAL ? "\2\5\4" : "a");
	else if (type->kind == AVRO_FIXED)
		buffer_append(out, (uint8_t[16]){0}, type->size);
	else if (type->kind == AVRO_FLOAT || type->kind == AVRO_DOUBLE)
		buffer_append(out, &(double){0.1}, type->kind == AVRO_FLOAT ? 4 : 8);
	else if (type->kind != AVRO_NULL)
		avro_write_long(out, type->kind != AVRO_BOOLEAN);
}

/* The schemas, and a record of each but the reference. */
static void
seed_avro_schemas(FuzzSeeds *seeds, int options, const char *const *schemas)
{
	Arena arena;
	AvroParser parser = {.arena = &arena.allocator};

	arena_init(&arena, seeds->next.allocator);
	fuzz_begin_records(seeds, options, schemas);
	for (int i = 0; schemas[i] != NULL; i++)
	{
		const AvroType *type = avro_parser_add(&parser, bytes_of_text(schemas[i]));

		if (i == 0 && (options & WITH_REFERENCE))
			continue;
		parser.named = NULL;
		fuzz_append(seeds, FUZZ_BREAK);
		if (options & WITH_FRAMES)
			fuzz_append(seeds, FRAME);
		write_avro_value(&seeds->next, type, 0);
	}
	fuzz_end_seed(seeds);
	arena_reset(&arena);
}

static void
seed_avro(FuzzSeeds *seeds)
{
	static const char *const types[] = {
		T(boolean),
		T(float),
		T(double),
		T(bytes),
		LOGICAL(int, "date"),
		LOGICAL(int, "time-millis"),
		LOGICAL(long, "time-micros"),
		LOGICAL(long, "timestamp-millis"),
		LOGICAL(long, "local-timestamp-nanos"),
		LOGICAL(string, "uuid"),
		LOGICAL(bytes, "big-decimal"),
		DECIMAL(4, 2),
		DECIMAL(50, 3),
		FIXED(F, 12, ",\"logicalType\":\"duration\""),
		FIXED(F, 9, ",\"logicalType\":\"decimal\",\"precision\":20"),
		"{\"type\":\"enum\",\"name\":\"E\",\"namespace\":\"n\",\"symbols\":[\"A\",\"B\"]}",
		"[\"null\",\"int\"," MAP(ARRAY(T(string))) "]",
	};
	char text[512];

	/* Each as a column, and within a record that holds itself, which becomes JSON. */
	for (size_t i = 0; i < URSA_LENGTH_OF(types); i++)
	{
		snprintf(text, sizeof(text), RECORD(OF(v, "%s") AND(r, OPTION(T(R)))), types[i]);
		seed_avro_schemas(seeds, i % 4 == 0 ? WITH_FRAMES : 0, TEXTS(text));
	}
	seed_avro_schemas(seeds, WITH_REFERENCE, TEXTS(NAMED(n.O, OF(a, T(int))), ARRAY(T(n.O))));
	seed_avro_schemas(
		seeds, WITH_TWO_SCHEMAS | WITH_UPSERTS,
		TEXTS(RECORD(OF(id, T(int)) AND(a, T(float))),
			  RECORD(OF(id, T(long)) AND(b, T(double) ",\"aliases\":[\"a\"],\"default\":1"))));
	seed_avro_schemas(seeds, WITH_TABLE,
					  TEXTS(RECORD(OF(id, T(int)) AND(n, DECIMAL(4, 2)) AND(l, ARRAY(T(int)))
									   AND(m, MAP(T(int))) AND(r, NAMED(S, OF(a, T(long)))))));
}

static bool
parse_avro(FuzzRun *run, UrsaBytes input)
{
	return fuzz_encode(run, input,
					   (Encoding){.format = URSA_FORMAT_AVRO, .language = URSA_SCHEMA_AVRO});
}

const FuzzTarget fuzz_avro = {"avro", seed_avro, parse_avro};

/* We have no writer of Protobuf, so these records are spelled out. */
static void
seed_protobuf(FuzzSeeds *seeds)
{
	seed_texts(seeds, 0,
			   TEXTS("syntax='proto2';package a.b;option (o).p={x:1 y:[<z:'}'>]};/* c */"
					 "message M{reserved 20 to 30;extensions 100 to max;// c\n"
					 "enum E{A=-1;B=0x2;}optional E e=1[default=B];"
					 "repeated group G=2{required sint32 n=1;}oneof o{string s=3;.a.b.M m=4;}"
					 "map<int32,bool> p=5;optional bytes y=6[default='\\x01\\377\\u00e9'];"
					 "optional double d=7[default=-inf];extend M{optional int32 x=100;}}"
					 "service S{rpc R(stream M)returns(M){}}",
					 "\x13\x08\x03\x14\x22\x03\x1a\x01x\x2a\x04\x08\x01\x10\x01"));
	seed_texts(seeds, 0,
			   TEXTS("syntax='proto3';message M{repeated uint64 a=1;fixed32 b=2;sfixed64 c=3;"
					 "repeated float d=4;optional sint64 e=5;uint32 f=6;M m=7;}",
					 "\x0a\x02\x01\x02\x15wxyz\x19stuvwxyz\x22\x04wxyz\x28\x03\x30\x01"
					 "\x3a\x09\x08\x01\x25wxyz\x28\x01"));
	seed_texts(
		seeds, 0,
		TEXTS("syntax='proto3';package google.protobuf;"
			  "import 'google/protobuf/struct.proto';import 'google/protobuf/any.proto';"
			  "import 'google/protobuf/timestamp.proto';import 'google/protobuf/duration.proto';"
			  "import 'google/protobuf/wrappers.proto';import 'google/type/date.proto';"
			  "import 'google/type/timeofday.proto';import 'confluent/type/decimal.proto';"
			  "message M{Struct s=1;Timestamp t=2;Duration d=3;Int64Value w=4;Any a=5;"
			  "google.type.Date y=6;google.type.TimeOfDay o=7;confluent.type.Decimal n=8;M m=9;}",
			  "\x0a\x0d\x0a\x0b\x0a\x01k\x12\x06\x32\x04\x0a\x02\x20\x01\x12\x04\x08\x01\x10\x01"
			  "\x1a\x02\x08\x01\x22\x02\x08\x01\x2a\x03\x0a\x01u\x32\x06\x08\x01\x10\x01\x18\x01"
			  "\x3a\x02\x08\x01\x42\x05\x0a\x01\x07\x18\x01\x4a\x04\x12\x02\x08\x01"));
	seed_texts(seeds, WITH_REFERENCE | WITH_TWO_SCHEMAS | WITH_TABLE,
			   TEXTS("package p;message O{optional int64 a=1;}",
					 "import public 'other';message M{required int32 id=1;optional p.O r=2;}",
					 ("edition='2023';option features.field_presence=IMPLICIT;"
					  "message M{int64 id=1;M z=3[features.message_encoding=DELIMITED];}"),
					 "\x08\x01\x12\x02\x08\x01", "\x08\x02\x1b\x1c"));
	fuzz_begin_records(seeds, WITH_FRAMES,
					   TEXTS("message A{}message B{message C{optional bool b=1;}}", ""));
	fuzz_append(seeds, FRAME "\4\2\0\x08\1");
	fuzz_end_seed(seeds);
}

static bool
parse_protobuf(FuzzRun *run, UrsaBytes input)
{
	return fuzz_encode(
		run, input, (Encoding){.format = URSA_FORMAT_PROTOBUF, .language = URSA_SCHEMA_PROTOBUF});
}

const FuzzTarget fuzz_protobuf = {"protobuf", seed_protobuf, parse_protobuf};

static void
seed_debezium(FuzzSeeds *seeds)
{
	/* A Connect type, and a value of it. */
	static const char *const types[][2] = {
		{"`type`:`bytes`,`name`:`org.apache.kafka.connect.data.Decimal`,"
		 "`parameters`:{`scale`:`2`,`connect.decimal.precision`:`5`}",
		 "`MDk=`"},
		{"`type`:`struct`,`name`:`io.debezium.data.VariableScaleDecimal`,"
		 "`fields`:[{`type`:`int32`,`field`:`scale`},{`type`:`bytes`,`field`:`value`}]",
		 "{`scale`:1,`value`:`MDk=`}"},
		{"`type`:`string`,`name`:`io.debezium.time.ZonedTimestamp`", "`2024-01-01T00:00:00Z`"},
		{"`type`:`int64`,`name`:`io.debezium.time.NanoTime`,`optional`:true", "1000"},
		{"`type`:`int32`,`name`:`io.debezium.time.Date`,`default`:0", "19000"},
		{"`type`:`array`,`items`:{`type`:`float`}", "[1.5]"},
		{"`type`:`map`,`keys`:{`type`:`string`},`values`:{`type`:`boolean`}", "{`k`:true}"},
	};
	char text[512];

	seed_texts(seeds, WITH_KEYS | WITH_UPSERTS,
			   TEXTS("{`id`:1}", "{`before`:null,`after`:{`id`:1,`v`:`a`},`source`:{},`op`:`c`}",
					 ("{`schema`:{`type`:`struct`,`fields`:[{`type`:`int64`,`field`:`id`}]},"
					  "`payload`:{`id`:1}}"),
					 "", "", "{`op`:`t`}"));

	/* The text is a byte short of the placeholder, which would be refused. */
	seed_texts(seeds, WITH_TABLE,
			   TEXTS("{`op`:`u`,`before`:{`id`:1,`s`:`a`},"
					 "`after`:{`id`:1,`s`:`__debezium_unavailable_valu`}}",
					 "{`schema`:null,`payload`:{`op`:`d`,`before`:{`id`:1}}}"));
	for (size_t i = 0; i < URSA_LENGTH_OF(types); i++)
	{
		snprintf(text, sizeof(text),
				 "{`schema`:{`type`:`struct`,`fields`:[{`type`:`struct`,`field`:`after`,`fields`:"
				 "[{`type`:`int32`,`field`:`id`},{`field`:`v`,%s}]}]},"
				 "`payload`:{`op`:`r`,`after`:{`id`:1,`v`:%s}}}",
				 types[i][0], types[i][1]);
		seed_texts(seeds, 0, TEXTS(text));
	}
	fuzz_begin_records(seeds, WITH_FRAMES,
					   TEXTS(RECORD(OF(before, OPTION(NAMED(V, OF(id, T(int)) AND(v, T(string)))))
										AND(after, OPTION(T(V))) AND(op, T(string))),
							 ""));
	fuzz_append(seeds, FRAME "\0\2\2\2a\2c" FUZZ_BREAK FRAME "\2\2\0\0\2d");
	fuzz_end_seed(seeds);
}

/* Events in frames are Avro. */
static bool
parse_debezium(FuzzRun *run, UrsaBytes input)
{
	Encoding encoding = {.policy = {.write_mode = URSA_MODE_CDC, .debezium = true}};

	if (input.size > 0 && (input.data[0] & WITH_FRAMES))
		encoding.language = URSA_SCHEMA_AVRO;
	return fuzz_encode(run, input, encoding);
}

const FuzzTarget fuzz_debezium = {"debezium", seed_debezium, parse_debezium};
