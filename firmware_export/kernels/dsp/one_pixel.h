#include "naked.h"

#if !defined(EML_KEEP_R9)
/* For each of `outputs` outputs, its sum of weight * input.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs.
 * r4 to r7 hold the sums, r8 to r11 a tile, and r2 and r3 its inputs. */
EML_NAKED void eml_one_pixel(const uint8_t *weights EML_UNNAMED, const int8_t *inputs EML_UNNAMED,
                             int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_TWO_ROWS(word, x, a, b) \
    "uxtb16 lr, " word "\n" \
    "smlad " a ", lr, " x ", " a "\n" \
    "uxtb16 lr, " word ", ror #8\n" \
    "smlad " b ", lr, " x ", " b "\n"
#define EML_TILE \
    "ldr r3, [r1], #4\n" \
    "ldm r0!, {r8-r11}\n" \
    "sxtb16 r2, r3\n" \
    "sxtb16 r3, r3, ror #8\n" EML_TWO_ROWS("r8", "r2", "r4", "r5") EML_TWO_ROWS("r9", "r2", "r6", "r7") \
    EML_TWO_ROWS("r10", "r3", "r4", "r5") EML_TWO_ROWS("r11", "r3", "r6", "r7")
    __asm__("push {r4-r11, lr}\n"
            "ldr r8, [sp, #36]\n"
            "add r8, r2, r8, lsl #2\n"
            "add r12, r1, r3\n"  /* the inputs' end */
            "push {r1-r3, r8}\n" /* the inputs, the sums, the depth and the sums' end */
            "1:\n"
            "movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
            "tst r3, #4\n"
            "bne 3f\n"
            "2:\n" EML_TILE
            "3:\n" EML_TILE
            "cmp r1, r12\n"
            "bne 2b\n"
            "ldm sp, {r1-r3, r8}\n"
            "stm r2!, {r4-r7}\n"
            "str r2, [sp, #4]\n"
            "cmp r2, r8\n"
            "bne 1b\n"
            "add sp, #16\n"
            "pop {r4-r11, pc}\n" EML_CLOBBERS);
}
#else
#include_next "one_pixel.h"
#endif
