/* Lays out the inputs of two pixels for eml_two_pixels, each raised by 128, and gives the sum of each pixel's.
 * `depth` is a multiple of 4. `column` has a word for each input, and then the two sums. */
EML_STAGE void eml_widen(const int8_t *first, const int8_t *second, int depth, int32_t *column)
{
    int32_t first_sum = 0;
    int32_t second_sum = 0;
    for (int k = depth - 1; k >= 0; k--) {
        const int32_t a = (int32_t)first[k] + 128;
        const int32_t b = (int32_t)second[k] + 128;
        first_sum += a;
        second_sum += b;
        column[k] = a + (b * 65536);
    }
    column[depth] = first_sum;
    column[depth + 1] = second_sum;
}
