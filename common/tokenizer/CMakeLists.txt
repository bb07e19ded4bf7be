# By file, because few distributions ship CMake packages for these two.
find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

add_library(muster_tokenizer STATIC
    added_tokens.cc bpe.cc normalizer.cc pre_tokenizer.cc regex.cc tokenizer.cc unicode.cc)
target_include_directories(muster_tokenizer SYSTEM PRIVATE
    ${PCRE2_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(muster_tokenizer
    PUBLIC muster_training_options
    PRIVATE ${PCRE2_LIBRARY} ${UTF8PROC_LIBRARY})
