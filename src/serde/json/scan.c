/*
 * scan.c
 *	  Escapes, text that is not ASCII, and passing over whole values.
 */
#include "serde/json/scan.h"

#include "base/utf8.h"
#include "serde/json/number.h"

static JsonAt
fail_at(JsonFault *fault, JsonAt at, const char *problem)
{
	*fault = (JsonFault){at, problem};
	return NULL;
}

/* The code unit of \uXXXX, or -1. */
static int32_t
read_code_unit(JsonAt at, JsonAt end)
{
	/* One more than each digit's value. */
	static const uint8_t digits[256] = {
		['0'] = 1,	['1'] = 2,	['2'] = 3,	['3'] = 4,	['4'] = 5,	['5'] = 6,
		['6'] = 7,	['7'] = 8,	['8'] = 9,	['9'] = 10, ['a'] = 11, ['b'] = 12,
		['c'] = 13, ['d'] = 14, ['e'] = 15, ['f'] = 16, ['A'] = 11, ['B'] = 12,
		['C'] = 13, ['D'] = 14, ['E'] = 15, ['F'] = 16,
	};
	int32_t unit = 0;
	bool valid = true;

	if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
		return -1;
	for (int i = 2; i < 6; i++)
	{
		valid &= digits[at[i]] != 0;
		unit = unit * 16 + digits[at[i]] - 1;
	}
	return valid ? unit : -1;
}

/* Starts at the backslash. */
static inline JsonAt
read_escape(JsonAt at, JsonAt end, int32_t *character, JsonFault *fault)
{
	static const uint8_t short_forms[256] = {
		['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
		['f'] = '\f', ['n'] = '\n',	 ['r'] = '\r', ['t'] = '\t',
	};
	int32_t low;

	*character = short_forms[at[1]];
	if (*character != 0 && end - at >= 2)
		return at + 2;

	*character = read_code_unit(at, end);
	if (*character < 0)
		return fail_at(fault, at, "invalid escape");
	if (*character < 0xd800 || *character > 0xdfff)
		return at + 6;

	low = read_code_unit(at + 6, end);
	if (*character > 0xdbff || low < 0xdc00 || low > 0xdfff)
		return fail_at(fault, at, "unpaired surrogate");
	*character = 0x10000 + ((*character - 0xd800) << 10) + (low - 0xdc00);
	return at + 12;
}

JsonAt
scan_string_rest(JsonAt at, JsonAt end, bool *escaped, JsonFault *fault)
{
	while (at != NULL && at < end)
	{
		int32_t character;

		if (*at >= 0x80)
		{
			int size = utf8_character_size(at, (size_t) (end - at));

			at = size > 0 ? at + size : fail_at(fault, at, "invalid UTF-8");
		}
		else if (*at == '"')
			return at + 1;
		else if (*at == '\\')
		{
			*escaped = true;
			at = read_escape(at, end, &character, fault);
		}
		else
			at = *at >= ' ' ? scan_plain(at, end)
							: fail_at(fault, at, "unescaped control character");
	}
	return at != NULL ? fail_at(fault, end, "unterminated string") : NULL;
}

/* Stores whole blocks, so "out" must be padded as a ByteBuffer is. */
JsonAt
scan_unescape(JsonAt at, JsonAt end, uint8_t *out, size_t *size)
{
	uint8_t *start = out;

	while (at < end)
	{
		int count = scan_plain_bytes(at);
		int32_t character;
		JsonFault fault;

		memcpy(out, at, SCAN_BLOCK);
		at += count;
		out += count;
		if (count == SCAN_BLOCK || at >= end)
			continue;

		if (*at == '\\')
		{
			at = read_escape(at, end, &character, &fault);
			if (at == NULL)
				break;
			out += utf8_encode((uint32_t) character, out);
		}
		else if (*at == '"')
		{
			*size = (size_t) (out - start);
			return at + 1;
		}
		else
		{
			count = *at >= 0x80 ? utf8_character_size(at, (size_t) (end - at)) : 0;
			if (count <= 0)
				break;
			memcpy(out, at, sizeof(uint32_t));
			at += count;
			out += count;
		}
	}
	return NULL;
}

static JsonAt
pass_string(JsonAt at, JsonAt end, JsonFault *fault)
{
	bool escaped;

	return scan_string_rest(at + 1, end, &escaped, fault);
}

static JsonAt
pass_key(JsonAt at, JsonAt end, JsonFault *fault)
{
	at = scan_space(at, end);
	if (at >= end || *at != '"')
		return fail_at(fault, at, "expected a key in double quotes");
	at = pass_string(at, end, fault);
	return at == NULL || scan_take(&at, end, ':') ? at : fail_at(fault, at, "expected a colon");
}

static JsonAt
pass_container(JsonAt at, JsonAt end, int depth, JsonFault *fault)
{
	bool is_object = *at == '{';
	char closer = is_object ? '}' : ']';

	if (depth >= URSA_MAX_NESTING)
		return fail_at(fault, at, NULL);
	at++;
	if (scan_take(&at, end, closer))
		return at;
	do
	{
		if (is_object)
			at = pass_key(at, end, fault);
		if (at != NULL)
			at = scan_value(at, end, depth + 1, fault);
		if (at == NULL)
			return NULL;
	} while (scan_take(&at, end, ','));
	if (scan_take(&at, end, closer))
		return at;
	return fail_at(fault, at, is_object ? "expected \",\" or \"}\"" : "expected \",\" or \"]\"");
}

JsonAt
scan_value(JsonAt at, JsonAt end, int depth, JsonFault *fault)
{
	JsonNumber number;
	JsonAt next;

	at = scan_space(at, end);
	switch (at < end ? *at : '\0')
	{
		case '"':
			return pass_string(at, end, fault);
		case '{':
		case '[':
			return pass_container(at, end, depth, fault);
		case 'n':
			next = scan_word(at, end, "null");
			break;
		case 't':
			next = scan_word(at, end, "true");
			break;
		case 'f':
			next = scan_word(at, end, "false");
			break;
		default:
			next = number_scan(at, end, &number);
	}
	return next != NULL ? next : fail_at(fault, at, "expected a value");
}
