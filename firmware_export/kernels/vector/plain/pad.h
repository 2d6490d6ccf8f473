/* Sets an element of an image, which has 16 bits if it is `wide`, and else 8. */
EML_INLINE void eml_set(void *image, int wide, int at, int value)
{
    if (wide) {
        ((int16_t *)image)[at] = (int16_t)value;
    } else {
        ((uint8_t *)image)[at] = (uint8_t)value;
    }
}

/* Copies lines of bytes, plus `raised`, into an image that starts within 64 bytes of `room`, and returns that image.
 * It holds `fill` in the `first` elements, in a `gap` between two lines, and in the `last` ones. */
EML_INLINE __attribute__((always_inline)) const void *eml_pad(const int8_t *restrict bytes, void *restrict room,
    int wide, int raised, int lines, int width, int fill, int first, int gap, int last)
{
    void *const image = (char *)room + (-(uintptr_t)room & 63U);
    for (int k = 0; k < first; k++) {
        eml_set(image, wide, k, fill + raised);
    }
#pragma GCC unroll 1
    for (int line = 0; line < lines; line++) {
        void *const start = (char *)image + ((first + (line * (width + gap))) << wide);
        for (int k = 0; k < width; k++) {
            eml_set(start, wide, k, bytes[(line * width) + k] + raised);
        }
        for (int k = 0; k < gap; k++) {
            eml_set(start, wide, width + k, fill + raised);
        }
    }
    for (int k = gap; k < last; k++) {
        eml_set(image, wide, first + (lines * (width + gap)) - gap + k, fill + raised);
    }
    return image;
}
