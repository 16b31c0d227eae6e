/* What gradops uses of XLA's foreign function interface, so that the build needs no JAX.
 * A test compares these structs with the header that jaxlib carries. */
#ifndef GRADOPS_XLA_H
#define GRADOPS_XLA_H

#include <stddef.h>
#include <stdint.h>

enum { XLA_MAJOR = 0, XLA_MINOR = 3, XLA_METADATA = 1, XLA_INVALID_ARGUMENT = 3, XLA_STRING = 4 };

typedef struct {
    size_t struct_size;
    void *extension;
    int major, minor;
} XlaVersion;

typedef struct {
    size_t struct_size;
    XlaVersion version;
    int traits;
} XlaMetadata;

/* A call frame has this when XLA only asks which version of the interface the handler knows. */
typedef struct {
    size_t struct_size;
    int kind;
    void *next;
    XlaMetadata *metadata;
} XlaExtension;

typedef struct {
    size_t struct_size;
    void *extension;
    const char *message;
    int code;
} XlaError;

typedef struct {
    size_t struct_size;
    void *extension;
    XlaVersion version;
    void *internal;
    void *(*create_error)(XlaError *error);
} XlaApi;

typedef struct {
    size_t struct_size;
    void *extension;
    int dtype;
    char *data;
    int64_t rank;
    int64_t *shape;
} XlaBuffer;

typedef struct {
    size_t struct_size;
    void *extension;
    int64_t count;
    int *kinds;
    XlaBuffer **buffers;
} XlaBuffers;

typedef struct {
    const char *chars;
    size_t length;
} XlaString;

typedef struct {
    size_t struct_size;
    void *extension;
    int64_t count;
    int *kinds;
    XlaString **names;
    XlaString **values;
} XlaAttributes;

typedef struct {
    size_t struct_size;
    XlaExtension *extension;
    XlaApi *api;
    void *context;
    int stage;
    XlaBuffers operands, results;
    XlaAttributes attributes;
} XlaFrame;

#endif
