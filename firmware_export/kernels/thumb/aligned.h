/* A table that a kernel reads in whole words starts at a word's address. */
#define EML_ALIGNED __attribute__((aligned(4)))
