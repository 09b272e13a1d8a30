#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "io/fs/spool.hpp"

/// Lists of any length in little memory.
namespace dalle::data {

struct Record {
  std::string_view key;
  std::string_view value;
};

void append_record(std::string& bytes, Record record);
/// Removes the first record from `bytes`.
Record take_record(std::string_view& bytes);

/// Sorts by the keys' bytes. Records with equal keys stay in the order of their arrival.
class RecordSorter {
 public:
  explicit RecordSorter(std::size_t run_bytes = std::size_t{2} << 20) : run_bytes_(run_bytes) {}

  void add(Record record);
  void visit_in_order(const std::function<void(Record)>& visit);

 private:
  void write_run();

  std::size_t run_bytes_;
  std::string unsorted_;
  io::Spool runs_;
  std::vector<std::int64_t> run_starts_{0};
};

/// Records by number, in compressed pages.
class RecordIndex {
 public:
  /// Call `finish` after the last, and before reading.
  void add(Record record);
  void finish();

  std::int64_t size() const { return size_; }

  /// Safe on any thread.
  struct Entry {
    std::string key;
    std::string value;
  };
  Entry at(std::int64_t number) const;

  /// Collective: fills this index, which is empty unless `is_sender`, from the sender's.
  void share(bool is_sender, const std::function<std::string(std::string)>& broadcast);

 private:
  struct Page {
    std::int64_t first_record;
    std::int64_t offset;
  };
  struct OpenPage {
    std::size_t number;
    std::string bytes;
  };
  std::shared_ptr<const OpenPage> open_page(std::size_t number) const;

  io::Spool spool_;
  std::vector<Page> pages_{{0, 0}};  // Ends with where the next would start.
  std::string pending_;
  std::int64_t size_ = 0;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const OpenPage> recent_[16];
};

}  // namespace dalle::data
