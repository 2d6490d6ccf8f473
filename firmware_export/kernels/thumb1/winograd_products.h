#include "naked.h"

/* For 2 tiles, 4 outputs and 16 terms, in that order, the sum of weight * input over `pairs` pairs of channels.
 * `pairs` is a multiple of 4. For each term and pair, `weights` has both channels of each output in turn, and `inputs`
 * has a word for each tile, with the first channel in its lower half. r8 and r10 to r12 hold a tile's sums. */
EML_NAKED void eml_winograd_products(const int16_t *weights EML_UNNAMED, const int32_t *inputs EML_UNNAMED,
                                     int32_t *sums EML_UNNAMED, int pairs EML_UNNAMED)
{
#if defined(__ARM_BIG_ENDIAN) /* a word of weights then has the first channel in its upper half */
#define EML_TWO_CHANNELS "asrs r2, r3, #16\n sxth r3, r3\n"
#else
#define EML_TWO_CHANNELS "sxth r2, r3\n asrs r3, r3, #16\n"
#endif
#define EML_BOTH_CHANNELS(sum, weights) \
    "sxth r4, " weights "\n muls r4, r2, r4\n add " sum ", r4\n" \
    "asrs r4, " weights ", #16\n muls r4, r3, r4\n add " sum ", r4\n"
#define EML_PAIR_OF_TERMS(at) \
    "ldr r3, [r1, #" at "]\n" EML_TWO_CHANNELS \
    "ldm r0!, {r5, r6}\n" EML_BOTH_CHANNELS("r8", "r5") EML_BOTH_CHANNELS("r10", "r6") \
    "ldm r0!, {r5, r6}\n" EML_BOTH_CHANNELS("r11", "r5") EML_BOTH_CHANNELS("r12", "r6")
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n"
            "mov r5, r8\n mov r6, r10\n mov r7, r11\n"
            "lsls r3, r3, #3\n"
            "push {r0-r7}\n" /* the weights, the inputs, the sums, a term's bytes and the end of a tile's sums */
            "movs r7, r2\n"
            "1:\n"
            "movs r4, #64\n adds r4, r7, r4\n str r4, [sp, #16]\n"
            "mov lr, r1\n"
            "2:\n"
            "ldr r4, [sp, #12]\n add lr, r4\n" /* the end of this term's inputs */
            "movs r4, #0\n mov r8, r4\n mov r10, r4\n mov r11, r4\n mov r12, r4\n"
            "3:\n" EML_PAIR_OF_TERMS("0") EML_PAIR_OF_TERMS("8") EML_PAIR_OF_TERMS("16") EML_PAIR_OF_TERMS("24")
            "adds r1, #32\n"
            "cmp r1, lr\n"
            "bne 3b\n"
            "mov r4, r8\n str r4, [r7]\n mov r4, r10\n str r4, [r7, #64]\n"
            "adds r7, #128\n"
            "mov r4, r11\n str r4, [r7]\n mov r4, r12\n str r4, [r7, #64]\n"
            "subs r7, #124\n"
            "ldr r4, [sp, #16]\n"
            "cmp r7, r4\n"
            "beq 4f\n"
            "b 2b\n"
            "4:\n"
            "ldr r0, [sp]\n ldr r1, [sp, #4]\n ldr r2, [sp, #8]\n"
            "adds r1, #4\n"
            "adds r2, #64\n"
            "cmp r7, r2\n"
            "bne 5f\n"
            "adds r7, #192\n" /* on to the second tile */
            "b 1b\n"
            "5:\n"
            "add sp, #20\n"
            "pop {r5-r7}\n"
            "mov r8, r5\n mov r10, r6\n mov r11, r7\n"
            "pop {r4-r7, pc}\n" EML_CLOBBERS);
}
