/* x * (1 + less / 2^32), for a `less` below 0: any factor from a half up to 1. With `half` at 0 it is rounded down, and
 * with `half` at 1 it is rounded half up. This chip has no long multiplication, so four short ones make it. */
EML_INLINE int32_t eml_high(int32_t x, int32_t less, int32_t half)
{
    const uint16_t x_low = (uint16_t)x;
    const uint16_t less_low = (uint16_t)less;
    const int16_t x_high = (int16_t)(x >> 16);
    const int16_t less_high = (int16_t)(less >> 16);
    const int32_t first = ((int32_t)x_high * less_low) + (int32_t)(((uint32_t)x_low * less_low) >> 16);
    const int32_t second = ((int32_t)x_low * less_high) + (uint16_t)first;
    return x + (((int32_t)x_high * less_high) + (first >> 16) + (((second >> 15) + half) >> 1));
}
