/* Tables stay in flash, which here takes an attribute and reads of its own. */
#include <avr/pgmspace.h>
#define EML_READ_WITH(byte, word, dword, x, at) \
    ((int32_t)(__typeof__(x))((sizeof(x) == 1) ? byte(at) : ((sizeof(x) == 2) ? word(at) : dword(at))))
#define EML_READ_LOW(x) EML_READ_WITH(pgm_read_byte, pgm_read_word, pgm_read_dword, x, &(x))
#define EML_READ_FLOAT(x) pgm_read_float(&(x))
#if defined(__AVR_HAVE_ELPM__)
/* Pointers reach only the first 64 kB. Tables leave that to others, lie among the code, and are read by 24 bits. */
#define EML_ROM __attribute__((section(".text.edge_ml"), aligned(2)))
#define EML_LOW_ROM __attribute__((section(".progmem.gcc_edge_ml")))
#define EML_FAR(table, x) (__extension__ pgm_get_far_address(table) + (uint16_t)((uint16_t)&(x) - (uint16_t)(table)))
#define EML_READ_IN(table, x) \
    EML_READ_WITH(pgm_read_byte_far, pgm_read_word_far, pgm_read_dword_far, x, EML_FAR(table, x))
#else
#define EML_ROM PROGMEM
#define EML_LOW_ROM PROGMEM
#define EML_READ_IN(table, x) EML_READ_LOW(x)
#endif
