#include "Arguments.h"

using namespace llvm;
using namespace mlir::bfp;

Expected<Arguments> Arguments::parse(ArrayRef<std::string> words,
                                     ArrayRef<size_t> parameterBytes) {
  if (words.size() != parameterBytes.size())
    return createStringError("got %zu arguments for %zu parameters",
                             words.size(), parameterBytes.size());
  Arguments arguments;
  for (auto [word, bytes] : zip_equal(words, parameterBytes)) {
    int64_t value = 0;
    bool isFile = StringRef(word).getAsInteger(/*Radix=*/0, value);
    if (bytes > sizeof(value) || (isFile && bytes != sizeof(void *)))
      return createStringError("'%s' does not fit a parameter of %zu bytes",
                               word.c_str(), bytes);
    if (isFile) {
      auto file = WriteThroughMemoryBuffer::getFile(word);
      if (!file)
        return createFileError(word, file.getError());
      value = reinterpret_cast<intptr_t>((*file)->getBufferStart());
      arguments.files.push_back(std::move(*file));
    }
    arguments.values.push_back(value);
  }
  return arguments;
}

std::vector<void *> Arguments::getAddresses() {
  std::vector<void *> addresses;
  addresses.reserve(values.size());
  for (int64_t &value : values)
    addresses.push_back(&value);
  return addresses;
}
