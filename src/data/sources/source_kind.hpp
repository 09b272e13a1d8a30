#pragma once

#include <string>

namespace dalle::data {

enum class SourceKind { kUnknown, kFolder, kShards, kDelimitedTable, kJsonTable };

/// What data.source would be opened as, without indexing it. A folder is searched for shards only if
/// `prefers_shards`, as with data.wds. Throws InputError.
SourceKind kind_of_source(const std::string& path, bool prefers_shards);

}  // namespace dalle::data
