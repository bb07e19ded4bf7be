# Brings in the libraries that only the trainer and muster-preflight use.
add_subdirectory(../hub ${CMAKE_CURRENT_BINARY_DIR}/hub)
add_subdirectory(../tokenizer ${CMAKE_CURRENT_BINARY_DIR}/tokenizer)
add_subdirectory(../chat ${CMAKE_CURRENT_BINARY_DIR}/chat)

find_package(Iconv REQUIRED)
find_package(Threads REQUIRED)

add_library(muster_dataset STATIC
    columns.cc csv.cc dataset.cc packer.cc prepare.cc shuffle.cc text_encoder.cc text_file.cc
    token_store.cc)
target_link_libraries(muster_dataset
    PUBLIC muster_chat muster_hub muster_tokenizer
    PRIVATE Iconv::Iconv Threads::Threads)
