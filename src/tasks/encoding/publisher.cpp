#include "tasks/encoding/publisher.hpp"

#include "base/error.hpp"
#include "base/file_system_error.hpp"
#include "io/picture_file.hpp"

namespace dalle::tasks::encoding {
namespace {

constexpr int64_t kRowsAtOnce = 1024;

void add_rows(std::vector<io::EncodedSample>& rows, const io::EncodedSample& sample, int64_t length) {
  for (auto crop = sample.image_ids.begin(); crop != sample.image_ids.end(); crop += length)
    rows.push_back({sample.key, {crop, crop + length}, sample.captions});
}

}  // namespace

Publisher::Publisher(const OutputNames& names, const Encoder& encoder, Collector& collector)
    : names_(names),
      encoder_(encoder),
      collector_(collector),
      tokens_(names.tokens, encoder.format(), OutputNames::kWriting),
      skipped_(names.skipped().string() + OutputNames::kWriting, io::File::Mode::kCreate),
      audit_(encoder, collector.kept()) {
  collector.rewind();
  list_skipped(data::kSkippedHeader);
}

Publisher::~Publisher() {
  std::error_code ignored;
  std::filesystem::remove(skipped_.path(), ignored);
}

void Publisher::list_skipped(std::string_view text) {
  skipped_.write_at(skipped_bytes_, std::as_bytes(std::span(text)));
  skipped_bytes_ += std::ssize(text);
}

bool Publisher::copy_some() {
  std::vector<io::EncodedSample> rows;
  std::vector<data::BadSample> skipped;
  while (copied_ < collector_.done() && std::ssize(rows) + std::ssize(skipped) < kRowsAtOnce) {
    for (const Result& result : collector_.next_batch()) {
      ++copied_;
      audit_.add(result);
      if (result.bad) skipped.push_back(*result.bad);
      add_rows(rows, result.encoded, encoder_.format().image_length());
    }
  }
  const data::PictureSource& source = encoder_.source();
  const int64_t all = collector_.done() + source.passed_over_count();
  while (copied_ < all && std::ssize(rows) + std::ssize(skipped) < kRowsAtOnce) {
    skipped.push_back(source.passed_over(copied_++ - collector_.done()));
    audit_.add({.bad = skipped.back()});
  }
  if (!rows.empty()) tokens_.append(rows);
  list_skipped(data::skipped_rows(skipped));
  return copied_ < all;
}

void Publisher::finish(Console& console) {
  std::string no_sheet;
  try {
    io::write_png(names_.sheet(), audit_.sheet());
  } catch (const FileSystemError&) {
    throw;
  } catch (const Error& error) {
    no_sheet = error.what();
  }
  io::rename_durably(skipped_.path(), names_.skipped());
  tokens_.finish();
  collector_.remove();
  audit_.print(console, names_);
  if (no_sheet.empty())
    return console.info(names_.sheet().string() + " shows originals beside reconstructions");
  console.warning("the token file is whole, but there is no sheet of reconstructions: " + no_sheet);
}

}  // namespace dalle::tasks::encoding
