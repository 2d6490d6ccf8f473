/* For each of `outputs` outputs, its sum of weight * input.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs. */
#if defined(EML_DSP) && !defined(EML_KEEP_R9)
/* r4 to r7 hold the sums, r8 to r11 a tile, and r2 and r3 its inputs. */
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
#elif defined(EML_THUMB1)
/* r4 to r7 hold the sums. */
EML_NAKED void eml_one_pixel(const uint8_t *weights EML_UNNAMED, const int8_t *inputs EML_UNNAMED,
                             int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_ONE_ROW(at, sum) "ldrb r3, [r0, #" at "]\n muls r3, r2, r3\n adds " sum ", " sum ", r3\n"
#define EML_FOUR_ROWS(input, at) \
    "ldrb r2, [r1, #" input "]\n" \
    "sxtb r2, r2\n" EML_ONE_ROW(at, "r4") EML_ONE_ROW(at "+1", "r5") EML_ONE_ROW(at "+4", "r6") \
    EML_ONE_ROW(at "+5", "r7")
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n"
            "adds r3, r1, r3\n"
            "mov r12, r3\n" /* the inputs' end */
            "ldr r3, [sp, #20]\n"
            "lsls r3, r3, #2\n"
            "adds r3, r2, r3\n"
            "push {r1-r3}\n" /* the inputs, the sums and the sums' end */
            "1:\n"
            "movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
            "2:\n" EML_FOUR_ROWS("0", "0") EML_FOUR_ROWS("1", "8") EML_FOUR_ROWS("2", "2") EML_FOUR_ROWS("3", "10")
            "adds r0, #16\n"
            "adds r1, #4\n"
            "cmp r1, r12\n"
            "bne 2b\n"
            "pop {r1-r3}\n"
            "stm r2!, {r4-r7}\n"
            "push {r1-r3}\n"
            "cmp r2, r3\n"
            "bne 1b\n"
            "pop {r1-r7, pc}\n" EML_CLOBBERS);
}
#else
EML_STAGE void eml_one_pixel(const uint8_t *weights, const int8_t *inputs, int32_t *sums, int depth, int outputs)
{
    const uint8_t *tile = weights;
    for (int at = 0; at < outputs; at += 4) {
        int32_t sum0 = 0;
        int32_t sum1 = 0;
        int32_t sum2 = 0;
        int32_t sum3 = 0;
        for (int k = 0; k < depth; k += 4) {
#define EML_FOUR_ROWS(input, place) \
    sum0 = eml_mac8(sum0, inputs[k + (input)], EML_READ_LOW(tile[place])); \
    sum1 = eml_mac8(sum1, inputs[k + (input)], EML_READ_LOW(tile[(place) + 1])); \
    sum2 = eml_mac8(sum2, inputs[k + (input)], EML_READ_LOW(tile[(place) + 4])); \
    sum3 = eml_mac8(sum3, inputs[k + (input)], EML_READ_LOW(tile[(place) + 5]))
            EML_FOUR_ROWS(0, 0);
            EML_FOUR_ROWS(1, 8);
            EML_FOUR_ROWS(2, 2);
            EML_FOUR_ROWS(3, 10);
            tile = &tile[16];
        }
        sums[at] = sum0;
        sums[at + 1] = sum1;
        sums[at + 2] = sum2;
        sums[at + 3] = sum3;
    }
}
#endif
