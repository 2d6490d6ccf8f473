EML_STAGE void eml_copy_words(int16_t *to, const int16_t *from, int count)
{
    int i = 0;
    for (; i < (count - 7); i += 8) {
        EML_ONE_BY_ONE(int16_t, &to[i])[0] = (&from[i])[0];
        EML_ONE_BY_ONE(int16_t, &to[i])[1] = (&from[i])[1];
        EML_ONE_BY_ONE(int16_t, &to[i])[2] = (&from[i])[2];
        EML_ONE_BY_ONE(int16_t, &to[i])[3] = (&from[i])[3];
        EML_ONE_BY_ONE(int16_t, &to[i])[4] = (&from[i])[4];
        EML_ONE_BY_ONE(int16_t, &to[i])[5] = (&from[i])[5];
        EML_ONE_BY_ONE(int16_t, &to[i])[6] = (&from[i])[6];
        EML_ONE_BY_ONE(int16_t, &to[i])[7] = (&from[i])[7];
    }
    for (; i < count; i++) {
        EML_ONE_BY_ONE(int16_t, to)[i] = from[i];
    }
}
