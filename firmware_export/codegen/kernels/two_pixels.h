/* For each of `outputs` outputs, its sum of weight * input for one pixel and then for the other.
 * `depth` and `outputs` are multiples of 4. The weights are unsigned, in tiles of 4 outputs by 4 inputs. */
#if defined(EML_DSP) && defined(EML_KEEP_R9)
/* `column` has two inputs of one pixel in a word, then those of the other. */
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
#elif defined(EML_DSP)
/* `column` has two inputs of one pixel in a word, then those of the other. r4 to r11 hold the sums. */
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
#elif defined(EML_THUMB1) && !defined(EML_KEEP_R9)
/* A word of `column` has an input of both pixels, so one multiplication gives both products. r4 to r7 add up whole
 * words, and r8 to r11 their upper halves: the second pixel's sums, which then tell the first's. */
EML_NAKED void eml_two_pixels(const uint8_t *weights EML_UNNAMED, const int32_t *column EML_UNNAMED,
                              int32_t *sums EML_UNNAMED, int depth EML_UNNAMED, int outputs EML_UNNAMED)
{
#define EML_ONE_OUTPUT(at, words, upper) \
    "ldrb r3, [r0, #" at "]\n" \
    "muls r3, r2, r3\n" \
    "adds " words ", " words ", r3\n" \
    "lsrs r3, r3, #16\n" \
    "add " upper ", r3\n"
#define EML_ONE_INPUT(at) \
    "ldm r1!, {r2}\n" EML_ONE_OUTPUT(at, "r4", "r8") EML_ONE_OUTPUT(at "+1", "r5", "r9") \
    EML_ONE_OUTPUT(at "+4", "r6", "r10") EML_ONE_OUTPUT(at "+5", "r7", "r11")
#define EML_PART(words, upper) "mov r3, " upper "\n lsls r2, r3, #16\n subs r2, " words ", r2\n stm r1!, {r2, r3}\n"
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n"
            "mov r4, r8\n mov r5, r9\n mov r6, r10\n mov r7, r11\n"
            "push {r1, r4-r7}\n"
            "lsls r3, r3, #2\n"
            "adds r3, r1, r3\n"
            "mov r12, r3\n" /* the column's end */
            "mov lr, r2\n"  /* the next sums */
            "ldr r3, [sp, #40]\n"
            "lsls r3, r3, #3\n"
            "adds r3, r2, r3\n"
            "push {r3}\n" /* the sums' end */
            "1:\n"
            "movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n"
            "mov r8, r4\n mov r9, r4\n mov r10, r4\n mov r11, r4\n"
            "ldr r1, [sp, #4]\n"
            "2:\n" EML_ONE_INPUT("0") EML_ONE_INPUT("8") EML_ONE_INPUT("2") EML_ONE_INPUT("10")
            "adds r0, #16\n"
            "cmp r1, r12\n"
            "bne 2b\n"
            "mov r1, lr\n" EML_PART("r4", "r8") EML_PART("r5", "r9") EML_PART("r6", "r10") EML_PART("r7", "r11")
            "mov lr, r1\n"
            "ldr r2, [sp]\n"
            "cmp r1, r2\n"
            "bne 1b\n"
            "pop {r0, r1, r4-r7}\n"
            "mov r8, r4\n mov r9, r5\n mov r10, r6\n mov r11, r7\n"
            "pop {r4-r7, pc}\n" EML_CLOBBERS);
}
#else
/* A word of `column` has an input of the first pixel in its lower half, and of the second in its upper half. */
EML_STAGE void eml_two_pixels(const uint8_t *weights, const int32_t *column, int32_t *sums, int depth, int outputs)
{
    const uint8_t *tile = weights;
    for (int at = 0; at < (2 * outputs); at += 8) {
        int32_t sum0 = 0;
        int32_t sum1 = 0;
        int32_t sum2 = 0;
        int32_t sum3 = 0;
        int32_t sum4 = 0;
        int32_t sum5 = 0;
        int32_t sum6 = 0;
        int32_t sum7 = 0;
        for (int k = 0; k < depth; k += 2) {
            const uint8_t first = (uint8_t)column[k];
            const uint8_t second = (uint8_t)(column[k] >> 16);
            const uint8_t next_first = (uint8_t)column[k + 1];
            const uint8_t next_second = (uint8_t)(column[k + 1] >> 16);
#define EML_ONE_OUTPUT(place, a, b) \
    a += eml_times(&tile[place], first) + eml_times(&tile[(place) + 8], next_first); \
    b += eml_times(&tile[place], second) + eml_times(&tile[(place) + 8], next_second)
            EML_ONE_OUTPUT(0, sum0, sum1);
            EML_ONE_OUTPUT(1, sum2, sum3);
            EML_ONE_OUTPUT(4, sum4, sum5);
            EML_ONE_OUTPUT(5, sum6, sum7);
            tile = &tile[((k & 2) == 0) ? 2 : 14];
        }
        sums[at] = sum0;
        sums[at + 1] = sum1;
        sums[at + 2] = sum2;
        sums[at + 3] = sum3;
        sums[at + 4] = sum4;
        sums[at + 5] = sum5;
        sums[at + 6] = sum6;
        sums[at + 7] = sum7;
    }
}
#endif
