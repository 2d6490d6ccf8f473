#include "naked.h"
#include "pair.h"
#include "smlad.h"

/* For each of `outputs` outputs, its sum of weight * input for one pixel and then for the other.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs.
 * `column` has two inputs of one pixel in a word, then those of the other. */
#if defined(EML_KEEP_R9)
EML_STAGE void eml_two_pixels(const uint8_t *weights, const int32_t *column, int32_t *sums, int depth, int outputs)
{
    for (int output = 0; output < outputs; output += 2) {
        const uint8_t *const tiles = &weights[((output & ~3) * depth) + ((output & 2) * 2)];
        int32_t sum0 = 0;
        int32_t sum1 = 0;
        int32_t sum2 = 0;
        int32_t sum3 = 0;
        for (int k = 0; k < depth; k += 2) {
            const int32_t word = eml_pair(&tiles[4 * k]);
            const int32_t first = word & 0x00FF00FF;
            const int32_t second = (word >> 8) & 0x00FF00FF;
            sum0 = eml_smlad(sum0, first, column[k]);
            sum1 = eml_smlad(sum1, first, column[k + 1]);
            sum2 = eml_smlad(sum2, second, column[k]);
            sum3 = eml_smlad(sum3, second, column[k + 1]);
        }
        sums[2 * output] = sum0;
        sums[(2 * output) + 1] = sum1;
        sums[(2 * output) + 2] = sum2;
        sums[(2 * output) + 3] = sum3;
    }
}
#else
/* r4 to r11 hold the sums. */
EML_NAKED void eml_two_pixels(const uint8_t *weights EML_UNNAMED, const int32_t *column EML_UNNAMED,
                              int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_TWO_OUTPUTS(a, b, c, d) \
    "ldr r12, [r0], #4\n" \
    "uxtb16 lr, r12\n" \
    "uxtb16 r12, r12, ror #8\n" \
    "smlad " a ", lr, r2, " a "\n" \
    "smlad " b ", lr, r3, " b "\n" \
    "smlad " c ", r12, r2, " c "\n" \
    "smlad " d ", r12, r3, " d "\n"
#define EML_TWO_INPUTS \
    "ldrd r2, r3, [r1], #8\n" EML_TWO_OUTPUTS("r4", "r5", "r6", "r7") EML_TWO_OUTPUTS("r8", "r9", "r10", "r11")
    __asm__("push {r4-r11, lr}\n"
            "ldr r5, [sp, #36]\n"
            "add r5, r2, r5, lsl #3\n"
            "add r4, r1, r3, lsl #2\n"
            "push {r1-r5}\n" /* the column, the sums, the depth, the column's end and the sums' end */
            "1:\n"
            "tst r3, #4\n"
            "mov r4, #0\n mov r5, #0\n mov r6, #0\n mov r7, #0\n"
            "mov r8, #0\n mov r9, #0\n mov r10, #0\n mov r11, #0\n"
            "bne 3f\n"
            "2:\n" EML_TWO_INPUTS EML_TWO_INPUTS
            "3:\n" EML_TWO_INPUTS EML_TWO_INPUTS
            "ldr r2, [sp, #12]\n"
            "cmp r1, r2\n"
            "bne 2b\n"
            "ldm sp, {r1-r3}\n"
            "ldr r12, [sp, #16]\n"
            "stm r2!, {r4-r11}\n"
            "str r2, [sp, #4]\n"
            "cmp r2, r12\n"
            "bne 1b\n"
            "add sp, #20\n"
            "pop {r4-r11, pc}\n" EML_CLOBBERS);
}
#endif
