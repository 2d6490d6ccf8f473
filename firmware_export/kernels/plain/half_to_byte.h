/* x / 2, rounded down and held within a signed byte. */
EML_INLINE int32_t eml_half_to_byte(int32_t x)
{
    int32_t byte = x >> 1;
    if (((x >> 8) ^ (x >> 31)) != 0) {
        byte = (x >> 31) ^ 127;
    }
    return byte;
}
