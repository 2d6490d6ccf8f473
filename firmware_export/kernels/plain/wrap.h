/* The row of a ring that has so many rows, for a row below twice that. */
EML_INLINE int32_t eml_wrap(int32_t row, int32_t rows)
{
    return (row < rows) ? row : (row - rows);
}
