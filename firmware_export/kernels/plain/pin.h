#define EML_PIN(x) (void)(x)
