#include "sums.h"

EML_PRIMITIVE void eml_narrow(int8_t *out, eml_sums_t x, int zero, int lo, int hi, int count)
{
    const eml_bits_t words = (eml_bits_t)(x + zero);
#if defined(EML_AVX512_VNNI)
    __m128i bytes = _mm512_cvtsepi32_epi8(words);
#else
    const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    __m128i bytes = _mm_packs_epi16(halves, halves);
#endif
    bytes = (lo > INT8_MIN) ? _mm_max_epi8(bytes, _mm_set1_epi8((char)lo)) : bytes;
    bytes = (hi < INT8_MAX) ? _mm_min_epi8(bytes, _mm_set1_epi8((char)hi)) : bytes;
#if defined(EML_AVX512_VNNI)
    if ((count % 8) != 0) {
        _mm_mask_storeu_epi8(out, (__mmask16)((1 << count) - 1), bytes);
        return;
    }
#endif
    __builtin_memcpy(out, &bytes, (unsigned)count);
}
