#include "naked.h"

#if !defined(EML_KEEP_R9)
/* An int8 layer, from bytes to bytes, for `pixels` windows of `depth` inputs that start `step` bytes apart.
 * Two windows at a time are widened to `column`, which has two words more than `depth` rounded up to a multiple of 4.
 * A halfword of weights, as it is, gives one output's sum plus 256 times the next's. Its lower byte gives the first
 * alone. r6 to r12 and lr hold those sums for four outputs of both pixels, r2 and r3 inputs, and r4 and r5 weights. */
EML_NAKED void eml_raw_words(const int32_t *tiles EML_UNNAMED, const int8_t *in EML_UNNAMED, int8_t *out EML_UNNAMED,
                             int32_t *column EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED,
                             int step EML_UNNAMED, int pixels EML_UNNAMED)
{
#define EML_BOTH_PIXELS(word, a, b) "smlad " a ", " word ", r2, " a "\n smlad " b ", " word ", r3, " b "\n"
#define EML_RAW_STEP(at) /* 48 bytes of code */ \
    "ldr.n r2, [r1, #" at "]\n ldr.n r3, [r1, #" at "+4]\n ldr.n r4, [r0, #" at "]\n ldr.n r5, [r0, #" at "+4]\n" \
    EML_BOTH_PIXELS("r4", "r6", "r7") "uxtb16 r4, r4\n" EML_BOTH_PIXELS("r4", "r8", "r9") \
    EML_BOTH_PIXELS("r5", "r10", "r11") "uxtb16 r5, r5\n" EML_BOTH_PIXELS("r5", "r12", "lr")
#define EML_RAW_STEPS(at) EML_RAW_STEP(at) EML_RAW_STEP(at "+8") EML_RAW_STEP(at "+16") EML_RAW_STEP(at "+24")
#define EML_FACTOR(k) "ldr r1, [r0, #8+8*" k "]\n ldr r2, [r0, #12+8*" k "]\n"
#define EML_SHIFT_OF(k) "ldrb r3, [r0, #4+" k "]\n"
#define EML_TO_BYTE(k, x, to) "asr " x ", " x ", r3\n ssat " x ", #8, " x "\n strb " x ", [" to ", #" k "]\n"
#define EML_RECTIFIED(k, a, b) \
    EML_FACTOR(k) EML_SHIFT_OF(k) "smmla " a ", " a ", r1, r2\n smmla " b ", " b ", r1, r2\n" \
    EML_TO_BYTE(k, a, "r4") EML_TO_BYTE(k, b, "r5")
#define EML_AWAY(x) "asr r3, " x ", #31\n add r3, r2, r3, lsl #7\n smmla " x ", " x ", r1, r3\n"
#define EML_SIGNED(k, a, b) \
    EML_FACTOR(k) EML_AWAY(a) EML_AWAY(b) EML_SHIFT_OF(k) EML_TO_BYTE(k, a, "r4") EML_TO_BYTE(k, b, "r5")
#define EML_TILE_TO_BYTES(way) \
    way("0", "r8", "r9") way("1", "r6", "r7") way("2", "r12", "lr") way("3", "r10", "r11") "add r0, r0, #40\n bne 3b\n"
    /* This is in three parts, since C99 promises no string of over 4,095 characters. */
    __asm__("push {r4-r11, lr}\n"
            "ldr r4, [sp, #36]\n"
            "adds r4, #3\n bic r4, r4, #3\n"
            "add r7, r3, r4, lsl #2\n"
            "sub r5, r3, r7\n and r5, r5, #127\n" /* a tile's first turn skips so many bytes of weights */
            "subs r4, r3, r5\n"
            "movs r6, #6\n muls r6, r5, r6\n"
            "subs r5, #16\n"
            "push {r0-r3}\n"
            "push {r4-r8}\n" /* where that turn finds the column, its weights and its code; the column's end; a spare */
            "1:\n"
            "ldr r0, [sp, #24]\n ldr r4, [sp, #28]\n ldr r1, [sp, #32]\n ldr r12, [sp, #12]\n"
            "ldr r7, [sp, #72]\n ldr r5, [sp, #76]\n ldr r2, [sp, #80]\n ldr r3, [sp, #84]\n"
            "add r6, r0, r2, lsl #1\n str r6, [sp, #24]\n"
            "subs r3, #2\n str r3, [sp, #84]\n"
            "bic r2, r2, r3, asr #31\n bic r5, r5, r3, asr #31\n" /* a last pixel is its own partner */
            "add r5, r4\n str r5, [sp, #16]\n"
            "subs r7, #1\n and r7, r7, #3\n add lr, r7, #1\n"
            "movs r3, #0\n mov r8, r3\n mov r9, r3\n"
            "2:\n"
            "ldr r6, [r0]\n ldr r7, [r0, r2]\n add r0, lr\n mov lr, #4\n"
            "eor r6, r6, #0x80808080\n eor r7, r7, #0x80808080\n"
            "usada8 r8, r6, r3, r8\n usada8 r9, r7, r3, r9\n"
            "uxtb16 r4, r6\n uxtb16 r5, r7\n uxtb16 r6, r6, ror #8\n uxtb16 r7, r7, ror #8\n"
            "stm r1!, {r4-r7}\n"
            "cmp r1, r12\n bne 2b\n"
            "sub r4, r3, r8, lsl #15\n sub r5, r3, r9, lsl #15\n str r4, [r1]\n str r5, [r1, #4]\n"
            "ldr r0, [sp, #20]\n"
            "3:\n"
            "ldr r1, [sp]\n ldr r2, [sp, #4]\n ldr r3, [sp, #8]\n"
            "ldr r6, [r0]\n ldr r8, [r0, #4]\n ldr r10, [r0, #8]\n ldr r12, [r0, #12]\n"
            "mov r7, r6\n mov r9, r8\n mov r11, r10\n mov lr, r12\n"
            "subs r0, r0, r2\n"
            "add pc, r3\n nop.n\n"
            "4:\n" EML_RAW_STEPS("0") EML_RAW_STEPS("32") EML_CLOBBERS);
    __asm__(EML_RAW_STEPS("64") EML_RAW_STEPS("96")
            "adds r0, #128\n adds r1, #128\n"
            "ldr r2, [sp, #12]\n cmp r1, r2\n bne 4b\n"
            "ldr r2, [r1]\n ldr r3, [r1, #4]\n ldr r4, [sp, #28]\n ldr r5, [sp, #16]\n ldr r1, [r0]\n"
            "sub r6, r6, r8\n sub r7, r7, r9\n sub r10, r10, r12\n sub r11, r11, lr\n"
            "add r8, r2, r8, lsl #8\n add r9, r3, r9, lsl #8\n add r12, r2, r12, lsl #8\n add lr, r3, lr, lsl #8\n"
            "lsrs r1, r1, #1\n add r4, r1\n add r5, r1\n" /* the flags stay until the tile's end */
            "bcs 5f\n" EML_CLOBBERS);
    __asm__(EML_TILE_TO_BYTES(EML_RECTIFIED) "b 6f\n"
            "5:\n" EML_TILE_TO_BYTES(EML_SIGNED)
            "6:\n"
            "ldr r5, [sp, #76]\n ldr r3, [sp, #84]\n"
            "add r4, r4, r5, lsl #1\n str r4, [sp, #28]\n"
            "cmp r3, #0\n bgt 1b\n"
            "add sp, #36\n"
            "pop {r4-r11, pc}\n" EML_CLOBBERS);
}
#else
#include_next "raw_words.h"
#endif
