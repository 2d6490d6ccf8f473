#include "naked.h"

#if !defined(EML_KEEP_R9)
/* For each of `outputs` outputs, its sum of weight * input. `depth` and `outputs` are multiples of 4.
 * The weights lie in tiles of 4 outputs by 4 inputs. An even output's are unsigned, and its sum begins at `start`.
 * A halfword, as it is, gives that sum plus 256 times the next output's, which is taken off at the end.
 * r4 to r7 hold the sums, r8 to r11 a tile, and r2 and r3 its inputs. */
EML_NAKED void eml_one_pixel(const int8_t *weights EML_UNNAMED, const int8_t *inputs EML_UNNAMED,
                             int32_t *sums EML_UNNAMED, int32_t start EML_UNNAMED, int depth EML_UNNAMED,
                             int outputs EML_UNNAMED)
{
#define EML_TWO_ROWS(word, x, both, odd) \
    "smlad " both ", " word ", " x ", " both "\n" \
    "sxtb16 lr, " word ", ror #8\n" \
    "smlad " odd ", lr, " x ", " odd "\n"
#define EML_TILE \
    "ldr r3, [r1], #4\n" \
    "ldm r0!, {r8-r11}\n" \
    "sxtb16 r2, r3\n" \
    "sxtb16 r3, r3, ror #8\n" EML_TWO_ROWS("r8", "r2", "r4", "r5") EML_TWO_ROWS("r9", "r2", "r6", "r7") \
    EML_TWO_ROWS("r10", "r3", "r4", "r5") EML_TWO_ROWS("r11", "r3", "r6", "r7")
    __asm__("push {r4-r11, lr}\n"
            "ldrd r8, r9, [sp, #36]\n"
            "add r9, r2, r9, lsl #2\n"
            "add r12, r1, r8\n"      /* the inputs' end */
            "push {r1-r3, r8, r9}\n" /* the inputs, the sums, the start, the depth and the sums' end */
            "1:\n"
            "mov r4, r3\n movs r5, #0\n mov r6, r3\n movs r7, #0\n"
            "tst r8, #4\n"
            "bne 3f\n"
            "2:\n" EML_TILE
            "3:\n" EML_TILE
            "cmp r1, r12\n"
            "bne 2b\n"
            "sub r4, r4, r5, lsl #8\n"
            "sub r6, r6, r7, lsl #8\n"
            "ldm sp, {r1-r3, r8, r9}\n"
            "stm r2!, {r4-r7}\n"
            "str r2, [sp, #4]\n"
            "cmp r2, r9\n"
            "bne 1b\n"
            "add sp, #20\n"
            "pop {r4-r11, pc}\n" EML_CLOBBERS);
}
#else
#include_next "one_pixel.h"
#endif
