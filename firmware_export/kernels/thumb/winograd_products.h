#include "naked.h"
#include "winograd_step.h"

#if defined(__thumb2__) && !defined(EML_KEEP_R9) && !defined(__ARM_BIG_ENDIAN)
/* For 2 tiles, 4 outputs and 16 terms, in that order, the sum of weight * input over `pairs` pairs of channels.
 * `pairs` is a multiple of 4. For each term and pair, `weights` has both channels of each output in turn, and `inputs`
 * has a word for each tile, with the first channel in its lower half. r4 to r11 hold the sums. */
EML_NAKED void eml_winograd_products(const int16_t *weights EML_UNNAMED, const int32_t *inputs EML_UNNAMED,
                                     int32_t *sums EML_UNNAMED, int pairs EML_UNNAMED)
{
#define EML_THREE_MORE_PAIRS EML_WINOGRAD_STEP(EML_NEXT) EML_WINOGRAD_STEP(EML_NEXT) EML_WINOGRAD_STEP(EML_NEXT)
    __asm__(".syntax unified\n"
            "push {r4-r11, lr}\n"
            "lsl r3, r3, #3\n"
            "add r4, r2, #64\n"
            "push {r1-r4}\n" /* the end of a term's inputs, the next sums, a term's bytes and the sums' end */
            "1:\n"
            "cmp r3, #32\n" /* the steps leave the flags as they are */
            "add r3, r1\n"
            "str r3, [sp]\n" EML_WINOGRAD_STEP(EML_FIRST) EML_THREE_MORE_PAIRS
            "beq 3f\n"
            "2:\n" EML_WINOGRAD_STEP(EML_NEXT) EML_THREE_MORE_PAIRS
            "ldr r2, [sp]\n"
            "cmp r1, r2\n"
            "bne 2b\n"
            "3:\n"
            "ldr r2, [sp, #4]\n ldr r3, [sp, #8]\n ldr r12, [sp, #12]\n"
            "str r5, [r2, #64]\n str r6, [r2, #128]\n str r7, [r2, #192]\n"
            "str r8, [r2, #256]\n str r9, [r2, #320]\n str r10, [r2, #384]\n str r11, [r2, #448]\n"
            "str r4, [r2], #4\n"
            "str r2, [sp, #4]\n"
            "cmp r2, r12\n"
            "bne 1b\n"
            "add sp, #16\n"
            "pop {r4-r11, pc}\n" EML_CLOBBERS);
}
#else
#include_next "winograd_products.h"
#endif
