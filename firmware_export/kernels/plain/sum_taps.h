/* Gives each of `positions` positions the negated sum of its nine samples, which lie `stride` apart and are tripled.
 * The positions from there up to a multiple of 4 get a number that puts every output below every threshold. */
EML_STAGE void eml_sum_taps(const int32_t *tripled, int stride, int32_t *sums, int positions)
{
#define EML_LESS_A_THIRD(x) ((int32_t)((uint32_t)(x) * 0x55555555u)) /* exact for a multiple of 3 */
    const int32_t *const end = &sums[positions];
    const int phases = (stride < positions) ? stride : positions;
    for (int phase = 0; phase < phases; phase++) {
        const int32_t *oldest = &tripled[phase];
        const int32_t *const second = &oldest[3 * stride];
        const int32_t *const third = &second[3 * stride];
        const int32_t *newest = &third[2 * stride];
        int32_t total = oldest[0] + oldest[stride] + oldest[2 * stride];
        total += second[0] + second[stride] + second[2 * stride];
        total += third[0] + third[stride] + newest[0];
        int32_t *sum = &sums[phase];
        sum[0] = EML_LESS_A_THIRD(total);
        while ((end - sum) > stride) {
            newest = &newest[stride];
            total += newest[0] - oldest[0];
            oldest = &oldest[stride];
            sum = &sum[stride];
            sum[0] = EML_LESS_A_THIRD(total);
        }
    }
    for (int at = positions; (at & 3) != 0; at++) {
        sums[at] = -0x40000000;
    }
}
