/* A sample enters the nine taps. They are copied, times three, down a column of a block that is 8 wide, with their sum
 * below them. */
EML_STAGE void eml_slide_taps(int32_t *taps, int32_t sample, int32_t *column)
{
    int32_t total = 0;
#define EML_SET_TAP(tap, value) \
    taps[tap] = (value); \
    total += taps[tap]; \
    column[8 * (tap)] = 3 * taps[tap]
    EML_SET_TAP(0, taps[1]);
    EML_SET_TAP(1, taps[2]);
    EML_SET_TAP(2, taps[3]);
    EML_SET_TAP(3, taps[4]);
    EML_SET_TAP(4, taps[5]);
    EML_SET_TAP(5, taps[6]);
    EML_SET_TAP(6, taps[7]);
    EML_SET_TAP(7, taps[8]);
    EML_SET_TAP(8, sample);
    column[72] = total;
}
