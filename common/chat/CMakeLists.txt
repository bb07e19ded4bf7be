add_library(muster_chat STATIC builtins.cc chat_template.cc lexer.cc operators.cc parser.cc)
target_link_libraries(muster_chat PUBLIC muster_tokenizer)
