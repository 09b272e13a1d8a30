#include "io/image/contact_sheet.hpp"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/portable.hpp"
#include "io/image/font.hpp"

namespace dalle::io {
namespace {

constexpr int kMargin = 20;
constexpr int kGap = 4;
constexpr int kRowGap = 10;
constexpr int kLineHeight = font::kHeight + 3;
constexpr int kMaxLabelWidth = 280;
constexpr int kSmallestCell = 96;
constexpr int kLargestCell = 1024;
/// More than a label beside the largest cell can show.
constexpr std::size_t kMaxCaptionBytes = 8192;
constexpr std::uint8_t kPaper = 250;
constexpr std::uint8_t kInk[] = {36, 41, 47};

struct Layout {
  int zoom = 1;
  int cell = 0;
  int left = kMargin;  ///< Of the pictures.
  int columns = 1;
  int lines_per_row = 1;
  int rows = 0;

  int pitch() const { return cell + kGap; }
  int shown(const SheetRow& row) const {
    return std::min<std::int64_t>(row.pictures.size(), columns * lines_per_row);
  }
  int height(const SheetRow& row) const {
    return std::max(1, ceil_div(shown(row), columns)) * pitch() - kGap;
  }
  int height(std::span<const SheetRow> all) const {
    int total = 0;
    for (const SheetRow& row : all.first(rows)) total += height(row) + kRowGap;
    return std::max(0, total - kRowGap);
  }
};

std::string label_text(const SheetRow& row) {
  return font::fold(std::string_view(row.caption).substr(0, kMaxCaptionBytes));
}

/// Breaks at spaces where it can, and ends with dots when `max_lines` are too few.
std::vector<std::string> wrap(std::string_view text, std::size_t max_lines) {
  std::vector<std::string> lines;
  while (lines.size() < max_lines) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    if (text.empty()) break;
    const bool cut = lines.size() + 1 == max_lines && font::width(text) > kMaxLabelWidth;
    const std::string_view ending = cut ? "..." : "";
    int room = kMaxLabelWidth - font::width(ending);
    std::size_t length = 0;
    for (; length < text.size(); ++length) {
      room -= font::width(text.substr(length, 1));
      if (room < 0) break;
    }
    if (length < text.size()) length = std::min(length, text.rfind(' ', length));
    lines.push_back(std::string(text.substr(0, length)).append(ending));
    text.remove_prefix(length);
  }
  return lines;
}

/// Gives up a long row's last lines before it gives up a caption.
Layout plan(std::span<const SheetRow> rows) {
  constexpr int kRoom = kMaxSheetHeight - 2 * kMargin - kRowGap - kLineHeight;
  int side = 1;
  std::int64_t longest = 1;
  for (const SheetRow& row : rows) {
    longest = std::max<std::int64_t>(longest, row.pictures.size());
    for (const Picture& picture : row.pictures) side = std::max({side, picture.width, picture.height});
  }
  Layout layout;
  layout.zoom = ceil_div(kSmallestCell, side);
  layout.cell = std::min(side * layout.zoom, kLargestCell);
  layout.rows = std::min<std::int64_t>(rows.size(), kRoom / (layout.cell + kRowGap));
  for (const SheetRow& row : rows.first(layout.rows)) {
    const int label = std::min(font::width(label_text(row)), kMaxLabelWidth);
    if (label > 0) layout.left = std::max(layout.left, kMargin + label + kMargin);
  }
  const std::int64_t most_columns = (kMaxSheetWidth - layout.left - kMargin + kGap) / layout.pitch();
  const std::int64_t lines = std::min<std::int64_t>(ceil_div(longest, most_columns), kRoom / layout.pitch());
  layout.columns = std::min(most_columns, ceil_div(longest, lines));
  layout.lines_per_row = lines;
  while (layout.height(rows) > kRoom) --layout.lines_per_row;
  return layout;
}

void draw_text(Picture& sheet, std::string_view text, int left, int top) {
  const Picture ink = font::render(text);
  for (int y = 0; y < ink.height; ++y) {
    for (int x = 0; x < ink.width; ++x) {
      std::uint8_t* pixel = sheet.at(left + x, top + y);
      for (int c = 0; c < 3; ++c) pixel[c] = kPaper - (kPaper - kInk[c]) * *ink.at(x, y) / 255;
    }
  }
}

void draw_picture(Picture& sheet, const Picture& picture, const Layout& layout, int left, int top) {
  const bool too_large = std::max(picture.width, picture.height) > layout.cell;
  const int short_side = std::min({picture.width, picture.height, layout.cell});
  const Picture rgb = too_large ? fit(picture, {short_side, 3}) : with_channels(picture, 3);
  const int width = rgb.width * layout.zoom;
  const int height = rgb.height * layout.zoom;
  left += (layout.cell - width) / 2;
  top += (layout.cell - height) / 2;
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x)
      std::copy_n(rgb.at(x / layout.zoom, y / layout.zoom), 3, sheet.at(left + x, top + y));
  }
}

void draw_row(Picture& sheet, const SheetRow& row, const Layout& layout, int top) {
  const std::vector<std::string> lines = wrap(label_text(row), layout.cell / kLineHeight);
  int line_top = top + (layout.cell - static_cast<int>(lines.size()) * kLineHeight) / 2 + 2;
  for (const std::string& line : lines) {
    draw_text(sheet, line, kMargin, line_top);
    line_top += kLineHeight;
  }
  for (int i = 0; i < layout.shown(row); ++i) {
    draw_picture(sheet, row.pictures[i], layout, layout.left + i % layout.columns * layout.pitch(),
                 top + i / layout.columns * layout.pitch());
  }
}

}  // namespace

Picture contact_sheet(std::span<const SheetRow> rows) {
  const Layout layout = plan(rows);
  std::int64_t left_out = 0;
  for (const SheetRow& row : rows) left_out += row.pictures.size();
  for (const SheetRow& row : rows.first(layout.rows)) left_out -= layout.shown(row);
  const std::string footer = left_out > 0 ? "and " + std::to_string(left_out) + " more" : "";

  const int right =
      std::max(layout.left + layout.columns * layout.pitch() - kGap, kMargin + font::width(footer));
  const int bottom = kMargin + layout.height(rows) + (footer.empty() ? 0 : kRowGap + kLineHeight);
  Picture sheet = Picture::filled(right + kMargin, bottom + kMargin, 3, kPaper);
  int top = kMargin;
  for (const SheetRow& row : rows.first(layout.rows)) {
    draw_row(sheet, row, layout, top);
    top += layout.height(row) + kRowGap;
  }
  draw_text(sheet, footer, kMargin, top);
  return sheet;
}

}  // namespace dalle::io
