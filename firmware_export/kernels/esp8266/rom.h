/* Tables stay in flash, which here can be read only in whole, aligned words. */
#define EML_ROM __attribute__((section(".irom.text"), aligned(4)))
#define EML_LOW_ROM EML_ROM
typedef uint32_t __attribute__((may_alias)) eml_word;
#define EML_WORD(at) (*(const volatile eml_word *)((at) & ~(uintptr_t)3) >> (8 * ((at) & 3)))
#define EML_READ_LOW(x) ((int32_t)(__typeof__(x))EML_WORD((uintptr_t)&(x)))
#define EML_READ_IN(table, x) EML_READ_LOW(x)
#define EML_READ_FLOAT(x) (x)
