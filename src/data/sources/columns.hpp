#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/picture_source.hpp"

/// What tables of every syntax share.
namespace dalle::data {

using Cells = std::vector<std::string>;

/// So many rows at the start of a table decide how it is read.
constexpr std::size_t kRowsSampled = 100;

struct TableRow {
  std::string picture;
  std::string captions;  ///< One a line.
  std::string place;     ///< "line 7"
  std::string flaw;      ///< Continues the sentence that `place` begins; usually empty.
};
using RowSink = std::function<void(const TableRow&)>;

struct Columns {
  std::size_t picture = 0;
  std::optional<std::size_t> caption;
};

/// In any format.
bool looks_like_picture(std::string_view cell);
/// A line for people, or the fence round a pasted block.
bool looks_like_comment(std::string_view line);

/// How many of the cells name a column of pictures or of captions.
std::int64_t known_names(const Cells& cells, const SourceOptions& options);

/// The columns that could hold the captions, by name alone: those given, or else the likeliest.
std::vector<std::size_t> named_captions(const Cells& header, const SourceOptions& options);

/// By the options or by name, and the pictures' also by content. A column without a name has an empty one.
/// Throws InputError, naming the key to set, when the choice is not clear.
Columns choose_columns(const std::filesystem::path& table, const Cells& header, std::span<const Cells> rows,
                       const SourceOptions& options);

}  // namespace dalle::data
