EXTENSION = ursa_mat
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" ursa_mat.control)
PG_CONFIG ?= pg_config

# Kafka is read if librdkafka is there, unless with_kafka=no.
with_kafka := $(shell pkg-config --atleast-version=2.0 rdkafka 2>/dev/null && echo yes)
LEFT_OUT := src/source/kafka/absent.c
ifeq ($(with_kafka),yes)
KAFKA_LIBRARIES := $(shell pkg-config --libs rdkafka) -pthread
else
LEFT_OUT := $(filter-out $(LEFT_OUT),$(wildcard src/source/kafka/*.c))
endif

MODULE_big = ursa_mat
OBJS := $(patsubst %.c,%.o,$(filter-out $(LEFT_OUT),$(sort $(shell find src -name '*.c'))))
DATA_built = ursa_mat--$(EXTVERSION).sql
DATA = $(wildcard sql/updates/*.sql)
HEADERS = $(wildcard src/include/ursa_mat/*.h)
REGRESS = $(sort $(basename $(notdir $(wildcard sql/*.sql))))
REGRESS_OPTS = --load-extension=ursa_mat --encoding=UTF8 --no-locale
EXTRA_CLEAN = $(OBJS:.o=.d)

LIBRARIES = -lzstd -llz4 -lsnappy -lz -lxxhash -ljson-c -lcurl -lcrypto -lexpat -lm $(KAFKA_LIBRARIES)

# Only what is marked for export leaves the library, on PostgreSQL 15 too.
PG_CPPFLAGS = -Isrc -Isrc/include '-DPGDLLEXPORT=__attribute__((visibility("default")))'
PG_CPPFLAGS += '-DURSA_MAT_VERSION="$(EXTVERSION)"'
PG_CFLAGS = -std=gnu11 -fvisibility=hidden -MMD -MP
SHLIB_LINK = $(LIBRARIES)

# Nothing here gains from being inlined into queries.
override with_llvm = no

# The development commands install PostgreSQL itself, so they must run without it.
PGXS := $(shell $(PG_CONFIG) --pgxs 2>/dev/null)
ifneq ($(wildcard $(PGXS)),)
include $(PGXS)
else
all install installcheck:
	$(error PostgreSQL's server headers are missing: install them, or set PG_CONFIG)
endif

ursa_mat--$(EXTVERSION).sql: $(sort $(wildcard sql/install/*.sql))
	cat $^ > $@

-include $(OBJS:.o=.d)
include test/commands.mk
