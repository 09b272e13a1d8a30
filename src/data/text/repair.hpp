#pragma once

#include <map>
#include <string>
#include <string_view>

namespace dalle::data::text {

/// Repairs are repeated until the text is still, but no more often: text can be made to need a round for
/// every few bytes.
constexpr int kMaxRepairRounds = 16;

/// Gives what OpenAI's CLIP tokenizer sees before it lowers the case: the result of the default repairs of
/// ftfy 6.3, with HTML entities then decoded twice more.
std::string repair_scraped_text(std::string_view text);

/// Two of those repairs: what is removed, and the characters that are spelt otherwise.
constexpr std::string_view kControlPattern =
    R"(\e\[[\p{Nd};]*+[A-Za-z]|[\x00-\x08\x0B\x0E-\x1F\x7F\x{206A}-\x{206F}\x{FEFF}\x{FFF9}-\x{FFFC}])";
std::map<char32_t, std::string> plain_forms();

/// Restores UTF-8 that was read in a one-byte code page, such as "cafÃ©". Other text stays as it is.
std::string undo_mojibake(std::string text);

}  // namespace dalle::data::text
