typedef struct {
    int32_t re;
    int32_t im;
} eml_complex;
