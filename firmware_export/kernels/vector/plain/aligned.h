#define EML_ALIGNED __attribute__((aligned(64))) /* so that no vector lies across two lines of the cache */
