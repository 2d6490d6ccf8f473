#include "naked.h"

/* The sums of `outputs` outputs for two rows of `depth` inputs, which follow each other. `depth` is a multiple of 16.
 * For every 4 outputs, the blocks hold their biases, and then 16 weights of each in turn. Their 4 sums for the first
 * row are stored, and then those for the second. Helium sums only into even registers, and this takes all eight. */
EML_NAKED void eml_pair_of_rows(const int32_t *blocks EML_UNNAMED, const int8_t *inputs EML_UNNAMED,
                                int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_SIXTEEN_INPUTS \
    "vldrb.u8 q0, [r3], #16\n vldrb.u8 q2, [r1], #16\n vmladava.s8 r0, q0, q2\n" \
    "vldrb.u8 q1, [r7], #16\n vmladava.s8 r8, q1, q2\n" \
    "vldrb.u8 q3, [r1], #16\n vmladava.s8 r2, q0, q3\n" \
    "vldrb.u8 q2, [r1], #16\n vmladava.s8 r10, q1, q3\n vmladava.s8 r4, q0, q2\n" \
    "vldrb.u8 q3, [r1], #16\n vmladava.s8 r12, q1, q2\n vmladava.s8 r6, q0, q3\n vmladava.s8 lr, q1, q3\n"
    __asm__("push {r4-r8, r10, r11, lr}\n"
            "ldr r4, [sp, #32]\n"
            "mov r5, r2\n"
            "add r4, r2, r4, lsl #3\n"
            "mov r2, r3\n"
            "mov r3, r1\n"
            "mov r1, r0\n"
            "adds r7, r3, r2\n"
            "mov r11, r7\n"
            "push {r2-r4, r7}\n" /* the depth, the first row, the sums' end and the second row */
            "1:\n"
            "tst r2, #16\n"
            "ldm r1, {r0, r2, r4, r6}\n"
            "ldm r1!, {r8, r10, r12, lr}\n"
            "bne 3f\n"
            "2:\n" EML_SIXTEEN_INPUTS
            "3:\n" EML_SIXTEEN_INPUTS
            "cmp r3, r11\n"
            "bne 2b\n"
            "stm r5!, {r0, r2, r4, r6, r8, r10, r12, lr}\n"
            "ldm sp, {r2-r4, r7}\n"
            "cmp r5, r4\n"
            "blo 1b\n"
            "add sp, #16\n"
            "pop {r4-r8, r10, r11, pc}\n" EML_CLOBBERS, "q0", "q1", "q2", "q3");
}
