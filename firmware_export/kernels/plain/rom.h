#define EML_ROM
#define EML_LOW_ROM
#define EML_READ_LOW(x) ((int32_t)(x))
#define EML_READ_IN(table, x) EML_READ_LOW(x)
#define EML_READ_FLOAT(x) (x)
