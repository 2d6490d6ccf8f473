#define EML_ALIGNED
