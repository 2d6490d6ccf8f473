#define EML_FORGET(array) (void)(array)
