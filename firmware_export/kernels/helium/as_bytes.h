/* Scratch of any type may hold bytes. */
#define EML_AS_BYTES(scratch) ((int8_t *)(void *)(scratch))
