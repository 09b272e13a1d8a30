#include "io/tensor_files/storage.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "io/hdf5/hdf5.hpp"

namespace dalle::io {
namespace {

using Shape = TensorView::Shape;

constexpr std::int64_t kMostElements = std::int64_t{1} << 48;
/// With a stride of 0 a few bytes stand for a tensor of any size.
constexpr std::int64_t kMostRepeatedElements = std::int64_t{1} << 24;
constexpr std::int64_t kElementsAtOnce = std::int64_t{1} << 18;
/// Reading this many unwanted elements costs about as much as one more call to the system.
constexpr std::int64_t kLargestGap = 1024;

struct Half {
  std::uint16_t bits;

  explicit operator float() const {
    const std::uint32_t rest = bits & 0x7FFFU;
    // Shifted into a float's place, the exponent lacks only the difference of the two biases.
    const float size = rest >= 0x7C00U  ? std::bit_cast<float>(0x7F800000U | rest << 13U)
                       : rest >= 0x400U ? std::bit_cast<float>((rest << 13U) + (112U << 23U))
                                        : static_cast<float>(rest) * 0x1p-24F;
    return rest == bits ? size : -size;
  }
};

struct BrainHalf {
  std::uint16_t bits;

  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }
};

template <class Element>
constexpr ElementType type_of(std::string_view torch_name, std::string_view safetensors_name) {
  return {torch_name, safetensors_name, sizeof(Element),
          [](const std::byte* elements, std::span<float> values) {
            for (float& value : values) {
              Element element;
              std::memcpy(&element, elements, sizeof(Element));
              elements += sizeof(Element);
              value = static_cast<float>(element);
            }
          }};
}

constexpr std::array kTypes{
    type_of<float>("FloatStorage", "F32"),         type_of<Half>("HalfStorage", "F16"),
    type_of<BrainHalf>("BFloat16Storage", "BF16"), type_of<double>("DoubleStorage", "F64"),
    type_of<std::int64_t>("LongStorage", "I64"),   type_of<std::int32_t>("IntStorage", "I32"),
    type_of<std::int16_t>("ShortStorage", "I16"),  type_of<std::int8_t>("CharStorage", "I8"),
    type_of<std::uint8_t>("ByteStorage", "U8"),    type_of<std::uint8_t>("BoolStorage", "BOOL")};

void read_run(const Storage& storage, std::int64_t first, std::span<float> values) {
  const ElementType& type = *storage.type;
  std::vector<std::byte> bytes;
  for (std::int64_t done = 0; done < std::ssize(values); done += kElementsAtOnce) {
    const auto part = values.subspan(done, std::min(kElementsAtOnce, std::ssize(values) - done));
    bytes.resize(part.size() * type.bytes);
    storage.file->read_at(storage.byte_offset + (first + done) * type.bytes, bytes);
    type.to_floats(bytes.data(), part);
  }
}

struct StridedReader {
  std::shared_ptr<const Storage> storage;
  std::int64_t start;
  Shape shape;
  Shape strides;

  void operator()(std::int64_t first, std::span<float> values) const {
    for (std::int64_t done = 0; done < std::ssize(values); done += kElementsAtOnce)
      gather(first + done, values.subspan(done, std::min(kElementsAtOnce, std::ssize(values) - done)));
  }

  std::int64_t place_of(std::int64_t element) const {
    std::int64_t place = start;
    for (std::size_t axis = shape.size(); axis-- > 0; element /= shape[axis])
      place += element % shape[axis] * strides[axis];
    return place;
  }

  /// Visits the elements in the storage's order, so that neighbours there come in one read.
  void gather(std::int64_t first, std::span<float> values) const {
    std::vector<std::pair<std::int64_t, float*>> wanted;
    wanted.reserve(values.size());
    for (float& value : values) wanted.emplace_back(place_of(first++), &value);
    std::sort(wanted.begin(), wanted.end());
    std::vector<float> window;
    for (auto next = wanted.begin(); next != wanted.end();) {
      const std::int64_t low = next->first;
      auto end = next + 1;
      while (end != wanted.end() && end->first - end[-1].first <= kLargestGap &&
             end->first - low < kElementsAtOnce)
        ++end;
      window.resize(end[-1].first + 1 - low);
      read_run(*storage, low, window);
      for (; next != end; ++next) *next->second = window[next->first - low];
    }
  }
};

bool fits(const Storage& storage, std::int64_t first, const Shape& shape, const Shape& strides) {
  if (first < 0 || strides.size() != shape.size()) return false;
  const std::int64_t elements = checked_elements(shape);
  if (elements == 0) return true;
  if (first >= storage.elements || elements > std::max(storage.elements, kMostRepeatedElements)) return false;
  std::int64_t room = storage.elements - 1 - first;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (strides[axis] < 0 || strides[axis] > room / (shape[axis] - 1)) return false;
    room -= strides[axis] * (shape[axis] - 1);
  }
  return true;
}

bool is_row_major(const Shape& shape, const Shape& strides) {
  const Shape plain = row_major_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != plain[axis]) return false;
  }
  return true;
}

}  // namespace

const ElementType& element_type(std::string_view name) {
  for (const ElementType& type : kTypes) {
    if (name == type.torch_name || name == type.safetensors_name) return type;
  }
  throw InputError("it holds numbers of the unknown type " + std::string(name.substr(0, 40)) +
                   "; save it in fp32, fp16 or bf16");
}

void Storage::check_bounds() const {
  const std::int64_t size = file->size();
  if (byte_offset >= 0 && byte_offset <= size && elements >= 0 &&
      elements <= (size - byte_offset) / type->bytes)
    return;
  throw InputError("it is cut short: " + std::to_string(elements) + " numbers from byte " +
                   std::to_string(byte_offset) + " do not fit into its " + std::to_string(size) + " bytes");
}

std::int64_t checked_elements(const Shape& shape) {
  limits::kTensorAxes.check_so_far("a tensor", shape.size());
  std::int64_t elements = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || size > kMostElements / elements)
      throw InputError("a tensor has the impossible shape " + hdf5::describe(shape));
    elements *= std::max<std::int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : elements;
}

Shape row_major_strides(const Shape& shape) {
  checked_elements(shape);
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * std::max<std::int64_t>(shape[axis], 1);
  return strides;
}

TensorView view_of(std::shared_ptr<const Storage> storage, std::int64_t first, const Shape& shape,
                   const Shape& strides) {
  if (!fits(*storage, first, shape, strides)) {
    throw InputError("a tensor of shape " + hdf5::describe(shape) + " and strides " +
                     hdf5::describe(strides) + " from element " + std::to_string(first) +
                     " does not fit its storage of " + std::to_string(storage->elements));
  }
  if (!is_row_major(shape, strides)) return {shape, StridedReader{std::move(storage), first, shape, strides}};
  return {shape, [storage = std::move(storage), first](std::int64_t from, std::span<float> values) {
            read_run(*storage, first + from, values);
          }};
}

TensorView view_of(std::shared_ptr<const File> file, const ElementType& type, std::int64_t byte_offset,
                   const Shape& shape) {
  const Storage storage{std::move(file), &type, checked_elements(shape), byte_offset};
  storage.check_bounds();
  return view_of(std::make_shared<const Storage>(storage), 0, shape, row_major_strides(shape));
}

std::int64_t write_values(const File& file, std::int64_t byte_offset, const TensorView& tensor) {
  tensor.for_each_block([&](std::span<const float> values) {
    file.write_at(byte_offset, std::as_bytes(values));
    byte_offset += static_cast<std::int64_t>(values.size_bytes());
  });
  return byte_offset;
}

}  // namespace dalle::io
