// `cargo xtask bridge` generated this from src/ffi.rs (34a814e9400dfe86). Do not edit.
#include "cpp/tensor.h"
#include "cpp/allocator.h"
#include "cpp/device.h"
#include "cpp/call.h"
#include "cpp/dispatch.h"
#include "cpp/engine.h"
#include "cpp/rerun.h"
#include "cpp/edge.h"
#include <algorithm>
#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#if __cplusplus >= 201703L
#include <string_view>
#endif
#if __cplusplus >= 202002L
#include <ranges>
#endif

#ifdef __GNUC__
#pragma GCC diagnostic ignored "-Wmissing-declarations"
#pragma GCC diagnostic ignored "-Wshadow"
#ifdef __clang__
#pragma clang diagnostic ignored "-Wdollar-in-identifier-extension"
#endif // __clang__
#endif // __GNUC__

namespace rust {
inline namespace cxxbridge1 {
// #include "rust/cxx.h"

#ifndef CXXBRIDGE1_PANIC
#define CXXBRIDGE1_PANIC
template <typename Exception>
void panic [[noreturn]] (const char *msg);
#endif // CXXBRIDGE1_PANIC

struct unsafe_bitcopy_t;

namespace {
template <typename T>
class impl;
} // namespace

template <typename T>
::std::size_t size_of();
template <typename T>
::std::size_t align_of();

#ifndef CXXBRIDGE1_RUST_STRING
#define CXXBRIDGE1_RUST_STRING
class String final {
public:
  String() noexcept;
  String(const String &) noexcept;
  String(String &&) noexcept;
  ~String() noexcept;

  String(const std::string &);
  String(const char *);
  String(const char *, std::size_t);
  String(const char16_t *);
  String(const char16_t *, std::size_t);
#ifdef __cpp_char8_t
  String(const char8_t *s);
  String(const char8_t *s, std::size_t len);
#endif

  static String lossy(const std::string &) noexcept;
  static String lossy(const char *) noexcept;
  static String lossy(const char *, std::size_t) noexcept;
  static String lossy(const char16_t *) noexcept;
  static String lossy(const char16_t *, std::size_t) noexcept;

  String &operator=(const String &) & noexcept;
  String &operator=(String &&) & noexcept;

  explicit operator std::string() const;

  const char *data() const noexcept;
  char *data() noexcept;

  std::size_t size() const noexcept;
  std::size_t length() const noexcept;
  bool empty() const noexcept;

  const char *c_str() noexcept;

  std::size_t capacity() const noexcept;
  void reserve(size_t new_cap) noexcept;

  using iterator = char *;
  iterator begin() noexcept;
  iterator end() noexcept;

  using const_iterator = const char *;
  const_iterator begin() const noexcept;
  const_iterator end() const noexcept;
  const_iterator cbegin() const noexcept;
  const_iterator cend() const noexcept;

  bool operator==(const String &) const noexcept;
  bool operator!=(const String &) const noexcept;
  bool operator<(const String &) const noexcept;
  bool operator<=(const String &) const noexcept;
  bool operator>(const String &) const noexcept;
  bool operator>=(const String &) const noexcept;

  void swap(String &) noexcept;

  String(unsafe_bitcopy_t, const String &) noexcept;

private:
  struct lossy_t;
  String(lossy_t, const char *, std::size_t) noexcept;
  String(lossy_t, const char16_t *, std::size_t) noexcept;
  friend void swap(String &lhs, String &rhs) noexcept { lhs.swap(rhs); }

  std::array<std::uintptr_t, 3> repr;
};
#endif // CXXBRIDGE1_RUST_STRING

#ifndef CXXBRIDGE1_RUST_STR
#define CXXBRIDGE1_RUST_STR
class Str final {
public:
  Str() noexcept;
  Str(const String &) noexcept;
  Str(const std::string &);
  Str(const char *);
  Str(const char *, std::size_t);

  Str &operator=(const Str &) & noexcept = default;

  explicit operator std::string() const;
#if __cplusplus >= 201703L
  explicit operator std::string_view() const;
#endif

  const char *data() const noexcept;
  std::size_t size() const noexcept;
  std::size_t length() const noexcept;
  bool empty() const noexcept;

  Str(const Str &) noexcept = default;
  ~Str() noexcept = default;

  using iterator = const char *;
  using const_iterator = const char *;
  const_iterator begin() const noexcept;
  const_iterator end() const noexcept;
  const_iterator cbegin() const noexcept;
  const_iterator cend() const noexcept;

  bool operator==(const Str &) const noexcept;
  bool operator!=(const Str &) const noexcept;
  bool operator<(const Str &) const noexcept;
  bool operator<=(const Str &) const noexcept;
  bool operator>(const Str &) const noexcept;
  bool operator>=(const Str &) const noexcept;

  void swap(Str &) noexcept;

private:
  class uninit;
  Str(uninit) noexcept;
  friend impl<Str>;

  std::array<std::uintptr_t, 2> repr;
};
#endif // CXXBRIDGE1_RUST_STR

#ifndef CXXBRIDGE1_RUST_SLICE
#define CXXBRIDGE1_RUST_SLICE
namespace detail {
template <bool>
struct copy_assignable_if {};

template <>
struct copy_assignable_if<false> {
  copy_assignable_if() noexcept = default;
  copy_assignable_if(const copy_assignable_if &) noexcept = default;
  copy_assignable_if &operator=(const copy_assignable_if &) & noexcept = delete;
  copy_assignable_if &operator=(copy_assignable_if &&) & noexcept = default;
};
} // namespace detail

template <typename T>
class Slice final
    : private detail::copy_assignable_if<std::is_const<T>::value> {
public:
  using value_type = T;

  Slice() noexcept;
  Slice(T *, std::size_t count) noexcept;

  template <typename C>
  explicit Slice(C &c) : Slice(c.data(), c.size()) {}

  Slice &operator=(const Slice<T> &) & noexcept = default;
  Slice &operator=(Slice<T> &&) & noexcept = default;

  T *data() const noexcept;
  std::size_t size() const noexcept;
  std::size_t length() const noexcept;
  bool empty() const noexcept;

  T &operator[](std::size_t n) const noexcept;
  T &at(std::size_t n) const;
  T &front() const noexcept;
  T &back() const noexcept;

  Slice(const Slice<T> &) noexcept = default;
  ~Slice() noexcept = default;

  class iterator;
  iterator begin() const noexcept;
  iterator end() const noexcept;

  void swap(Slice &) noexcept;

private:
  class uninit;
  Slice(uninit) noexcept;
  friend impl<Slice>;
  friend void sliceInit(void *, const void *, std::size_t) noexcept;
  friend void *slicePtr(const void *) noexcept;
  friend std::size_t sliceLen(const void *) noexcept;

  std::array<std::uintptr_t, 2> repr;
};

#ifdef __cpp_deduction_guides
template <typename C>
explicit Slice(C &c)
    -> Slice<std::remove_reference_t<decltype(*std::declval<C>().data())>>;
#endif // __cpp_deduction_guides

template <typename T>
class Slice<T>::iterator final {
public:
#if __cplusplus >= 202002L
  using iterator_category = std::contiguous_iterator_tag;
#else
  using iterator_category = std::random_access_iterator_tag;
#endif
  using value_type = T;
  using difference_type = std::ptrdiff_t;
  using pointer = typename std::add_pointer<T>::type;
  using reference = typename std::add_lvalue_reference<T>::type;

  reference operator*() const noexcept;
  pointer operator->() const noexcept;
  reference operator[](difference_type) const noexcept;

  iterator &operator++() noexcept;
  iterator operator++(int) noexcept;
  iterator &operator--() noexcept;
  iterator operator--(int) noexcept;

  iterator &operator+=(difference_type) noexcept;
  iterator &operator-=(difference_type) noexcept;
  iterator operator+(difference_type) const noexcept;
  friend inline iterator operator+(difference_type lhs, iterator rhs) noexcept {
    return rhs + lhs;
  }
  iterator operator-(difference_type) const noexcept;
  difference_type operator-(const iterator &) const noexcept;

  bool operator==(const iterator &) const noexcept;
  bool operator!=(const iterator &) const noexcept;
  bool operator<(const iterator &) const noexcept;
  bool operator<=(const iterator &) const noexcept;
  bool operator>(const iterator &) const noexcept;
  bool operator>=(const iterator &) const noexcept;

private:
  friend class Slice;
  void *pos;
  std::size_t stride;
};

template <typename T>
Slice<T>::Slice() noexcept {
  sliceInit(this, reinterpret_cast<void *>(align_of<T>()), 0);
}

template <typename T>
Slice<T>::Slice(T *s, std::size_t count) noexcept {
  assert(s != nullptr || count == 0);
  sliceInit(this,
            s == nullptr && count == 0
                ? reinterpret_cast<void *>(align_of<T>())
                : const_cast<typename std::remove_const<T>::type *>(s),
            count);
}

template <typename T>
T *Slice<T>::data() const noexcept {
  return reinterpret_cast<T *>(slicePtr(this));
}

template <typename T>
std::size_t Slice<T>::size() const noexcept {
  return sliceLen(this);
}

template <typename T>
std::size_t Slice<T>::length() const noexcept {
  return this->size();
}

template <typename T>
bool Slice<T>::empty() const noexcept {
  return this->size() == 0;
}

template <typename T>
T &Slice<T>::operator[](std::size_t n) const noexcept {
  assert(n < this->size());
  auto ptr = static_cast<char *>(slicePtr(this)) + size_of<T>() * n;
  return *reinterpret_cast<T *>(ptr);
}

template <typename T>
T &Slice<T>::at(std::size_t n) const {
  if (n >= this->size()) {
    panic<std::out_of_range>("rust::Slice index out of range");
  }
  return (*this)[n];
}

template <typename T>
T &Slice<T>::front() const noexcept {
  assert(!this->empty());
  return (*this)[0];
}

template <typename T>
T &Slice<T>::back() const noexcept {
  assert(!this->empty());
  return (*this)[this->size() - 1];
}

template <typename T>
typename Slice<T>::iterator::reference
Slice<T>::iterator::operator*() const noexcept {
  return *static_cast<T *>(this->pos);
}

template <typename T>
typename Slice<T>::iterator::pointer
Slice<T>::iterator::operator->() const noexcept {
  return static_cast<T *>(this->pos);
}

template <typename T>
typename Slice<T>::iterator::reference Slice<T>::iterator::operator[](
    typename Slice<T>::iterator::difference_type n) const noexcept {
  auto ptr = static_cast<char *>(this->pos) + this->stride * n;
  return *reinterpret_cast<T *>(ptr);
}

template <typename T>
typename Slice<T>::iterator &Slice<T>::iterator::operator++() noexcept {
  this->pos = static_cast<char *>(this->pos) + this->stride;
  return *this;
}

template <typename T>
typename Slice<T>::iterator Slice<T>::iterator::operator++(int) noexcept {
  auto ret = iterator(*this);
  this->pos = static_cast<char *>(this->pos) + this->stride;
  return ret;
}

template <typename T>
typename Slice<T>::iterator &Slice<T>::iterator::operator--() noexcept {
  this->pos = static_cast<char *>(this->pos) - this->stride;
  return *this;
}

template <typename T>
typename Slice<T>::iterator Slice<T>::iterator::operator--(int) noexcept {
  auto ret = iterator(*this);
  this->pos = static_cast<char *>(this->pos) - this->stride;
  return ret;
}

template <typename T>
typename Slice<T>::iterator &Slice<T>::iterator::operator+=(
    typename Slice<T>::iterator::difference_type n) noexcept {
  this->pos = static_cast<char *>(this->pos) + this->stride * n;
  return *this;
}

template <typename T>
typename Slice<T>::iterator &Slice<T>::iterator::operator-=(
    typename Slice<T>::iterator::difference_type n) noexcept {
  this->pos = static_cast<char *>(this->pos) - this->stride * n;
  return *this;
}

template <typename T>
typename Slice<T>::iterator Slice<T>::iterator::operator+(
    typename Slice<T>::iterator::difference_type n) const noexcept {
  auto ret = iterator(*this);
  ret.pos = static_cast<char *>(this->pos) + this->stride * n;
  return ret;
}

template <typename T>
typename Slice<T>::iterator Slice<T>::iterator::operator-(
    typename Slice<T>::iterator::difference_type n) const noexcept {
  auto ret = iterator(*this);
  ret.pos = static_cast<char *>(this->pos) - this->stride * n;
  return ret;
}

template <typename T>
typename Slice<T>::iterator::difference_type
Slice<T>::iterator::operator-(const iterator &other) const noexcept {
  auto diff = std::distance(static_cast<char *>(other.pos),
                            static_cast<char *>(this->pos));
  return diff / static_cast<typename Slice<T>::iterator::difference_type>(
                    this->stride);
}

template <typename T>
bool Slice<T>::iterator::operator==(const iterator &other) const noexcept {
  return this->pos == other.pos;
}

template <typename T>
bool Slice<T>::iterator::operator!=(const iterator &other) const noexcept {
  return this->pos != other.pos;
}

template <typename T>
bool Slice<T>::iterator::operator<(const iterator &other) const noexcept {
  return this->pos < other.pos;
}

template <typename T>
bool Slice<T>::iterator::operator<=(const iterator &other) const noexcept {
  return this->pos <= other.pos;
}

template <typename T>
bool Slice<T>::iterator::operator>(const iterator &other) const noexcept {
  return this->pos > other.pos;
}

template <typename T>
bool Slice<T>::iterator::operator>=(const iterator &other) const noexcept {
  return this->pos >= other.pos;
}

template <typename T>
typename Slice<T>::iterator Slice<T>::begin() const noexcept {
  iterator it;
  it.pos = slicePtr(this);
  it.stride = size_of<T>();
  return it;
}

template <typename T>
typename Slice<T>::iterator Slice<T>::end() const noexcept {
  iterator it = this->begin();
  it.pos = static_cast<char *>(it.pos) + it.stride * this->size();
  return it;
}

template <typename T>
void Slice<T>::swap(Slice &rhs) noexcept {
  std::swap(*this, rhs);
}
#endif // CXXBRIDGE1_RUST_SLICE

#ifndef CXXBRIDGE1_RUST_BOX
#define CXXBRIDGE1_RUST_BOX
template <typename T>
class Box final {
public:
  using element_type = T;
  using const_pointer =
      typename std::add_pointer<typename std::add_const<T>::type>::type;
  using pointer = typename std::add_pointer<T>::type;

  Box() = delete;
  Box(Box &&) noexcept;
  ~Box() noexcept;

  explicit Box(const T &);
  explicit Box(T &&);

  Box &operator=(Box &&) & noexcept;

  const T *operator->() const noexcept;
  const T &operator*() const noexcept;
  T *operator->() noexcept;
  T &operator*() noexcept;

  template <typename... Fields>
  static Box in_place(Fields &&...);

  void swap(Box &) noexcept;

  static Box from_raw(T *) noexcept;

  T *into_raw() noexcept;

  /* Deprecated */ using value_type = element_type;

private:
  class uninit;
  class allocation;
  Box(uninit) noexcept;
  void drop() noexcept;

  friend void swap(Box &lhs, Box &rhs) noexcept { lhs.swap(rhs); }

  T *ptr;
};

template <typename T>
class Box<T>::uninit {};

template <typename T>
class Box<T>::allocation {
  static T *alloc() noexcept;
  static void dealloc(T *) noexcept;

public:
  allocation() noexcept : ptr(alloc()) {}
  ~allocation() noexcept {
    if (this->ptr) {
      dealloc(this->ptr);
    }
  }
  T *ptr;
};

template <typename T>
Box<T>::Box(Box &&other) noexcept : ptr(other.ptr) {
  other.ptr = nullptr;
}

template <typename T>
Box<T>::Box(const T &val) {
  allocation alloc;
  ::new (alloc.ptr) T(val);
  this->ptr = alloc.ptr;
  alloc.ptr = nullptr;
}

template <typename T>
Box<T>::Box(T &&val) {
  allocation alloc;
  ::new (alloc.ptr) T(std::move(val));
  this->ptr = alloc.ptr;
  alloc.ptr = nullptr;
}

template <typename T>
Box<T>::~Box() noexcept {
  if (this->ptr) {
    this->drop();
  }
}

template <typename T>
Box<T> &Box<T>::operator=(Box &&other) & noexcept {
  if (this->ptr) {
    this->drop();
  }
  this->ptr = other.ptr;
  other.ptr = nullptr;
  return *this;
}

template <typename T>
const T *Box<T>::operator->() const noexcept {
  return this->ptr;
}

template <typename T>
const T &Box<T>::operator*() const noexcept {
  return *this->ptr;
}

template <typename T>
T *Box<T>::operator->() noexcept {
  return this->ptr;
}

template <typename T>
T &Box<T>::operator*() noexcept {
  return *this->ptr;
}

template <typename T>
template <typename... Fields>
Box<T> Box<T>::in_place(Fields &&...fields) {
  allocation alloc;
  auto ptr = alloc.ptr;
  ::new (ptr) T{std::forward<Fields>(fields)...};
  alloc.ptr = nullptr;
  return from_raw(ptr);
}

template <typename T>
void Box<T>::swap(Box &rhs) noexcept {
  using std::swap;
  swap(this->ptr, rhs.ptr);
}

template <typename T>
Box<T> Box<T>::from_raw(T *raw) noexcept {
  Box box = uninit{};
  box.ptr = raw;
  return box;
}

template <typename T>
T *Box<T>::into_raw() noexcept {
  T *raw = this->ptr;
  this->ptr = nullptr;
  return raw;
}

template <typename T>
Box<T>::Box(uninit) noexcept {}
#endif // CXXBRIDGE1_RUST_BOX

#ifndef CXXBRIDGE1_RUST_BITCOPY_T
#define CXXBRIDGE1_RUST_BITCOPY_T
struct unsafe_bitcopy_t final {
  explicit unsafe_bitcopy_t() = default;
};
#endif // CXXBRIDGE1_RUST_BITCOPY_T

#ifndef CXXBRIDGE1_RUST_VEC
#define CXXBRIDGE1_RUST_VEC
template <typename T>
class Vec final {
public:
  using value_type = T;

  Vec() noexcept;
  Vec(std::initializer_list<T>);
  Vec(const Vec &);
  Vec(Vec &&) noexcept;
  ~Vec() noexcept;

  Vec &operator=(Vec &&) & noexcept;
  Vec &operator=(const Vec &) &;

  std::size_t size() const noexcept;
  bool empty() const noexcept;
  const T *data() const noexcept;
  T *data() noexcept;
  std::size_t capacity() const noexcept;

  const T &operator[](std::size_t n) const noexcept;
  const T &at(std::size_t n) const;
  const T &front() const noexcept;
  const T &back() const noexcept;

  T &operator[](std::size_t n) noexcept;
  T &at(std::size_t n);
  T &front() noexcept;
  T &back() noexcept;

  void reserve(std::size_t new_cap);
  void push_back(const T &value);
  void push_back(T &&value);
  template <typename... Args>
  void emplace_back(Args &&...args);
  void truncate(std::size_t len);
  void clear();

  using iterator = typename Slice<T>::iterator;
  iterator begin() noexcept;
  iterator end() noexcept;

  using const_iterator = typename Slice<const T>::iterator;
  const_iterator begin() const noexcept;
  const_iterator end() const noexcept;
  const_iterator cbegin() const noexcept;
  const_iterator cend() const noexcept;

  void swap(Vec &) noexcept;

  Vec(unsafe_bitcopy_t, const Vec &) noexcept;

private:
  void reserve_total(std::size_t new_cap) noexcept;
  void set_len(std::size_t len) noexcept;
  void drop() noexcept;

  friend void swap(Vec &lhs, Vec &rhs) noexcept { lhs.swap(rhs); }

  std::array<std::uintptr_t, 3> repr;
};

template <typename T>
Vec<T>::Vec(std::initializer_list<T> init) : Vec{} {
  this->reserve_total(init.size());
  std::move(init.begin(), init.end(), std::back_inserter(*this));
}

template <typename T>
Vec<T>::Vec(const Vec &other) : Vec() {
  this->reserve_total(other.size());
  std::copy(other.begin(), other.end(), std::back_inserter(*this));
}

template <typename T>
Vec<T>::Vec(Vec &&other) noexcept : repr(other.repr) {
  new (&other) Vec();
}

template <typename T>
Vec<T>::~Vec() noexcept {
  this->drop();
}

template <typename T>
Vec<T> &Vec<T>::operator=(Vec &&other) & noexcept {
  this->drop();
  this->repr = other.repr;
  new (&other) Vec();
  return *this;
}

template <typename T>
Vec<T> &Vec<T>::operator=(const Vec &other) & {
  if (this != &other) {
    this->drop();
    new (this) Vec(other);
  }
  return *this;
}

template <typename T>
bool Vec<T>::empty() const noexcept {
  return this->size() == 0;
}

template <typename T>
const T &Vec<T>::operator[](std::size_t n) const noexcept {
  assert(n < this->size());
  auto data = reinterpret_cast<const char *>(this->data());
  return *reinterpret_cast<const T *>(data + n * size_of<T>());
}

template <typename T>
const T &Vec<T>::at(std::size_t n) const {
  if (n >= this->size()) {
    panic<std::out_of_range>("rust::Vec index out of range");
  }
  return (*this)[n];
}

template <typename T>
const T &Vec<T>::front() const noexcept {
  assert(!this->empty());
  return (*this)[0];
}

template <typename T>
const T &Vec<T>::back() const noexcept {
  assert(!this->empty());
  return (*this)[this->size() - 1];
}

template <typename T>
T &Vec<T>::operator[](std::size_t n) noexcept {
  assert(n < this->size());
  auto data = reinterpret_cast<char *>(this->data());
  return *reinterpret_cast<T *>(data + n * size_of<T>());
}

template <typename T>
T &Vec<T>::at(std::size_t n) {
  if (n >= this->size()) {
    panic<std::out_of_range>("rust::Vec index out of range");
  }
  return (*this)[n];
}

template <typename T>
T &Vec<T>::front() noexcept {
  assert(!this->empty());
  return (*this)[0];
}

template <typename T>
T &Vec<T>::back() noexcept {
  assert(!this->empty());
  return (*this)[this->size() - 1];
}

template <typename T>
void Vec<T>::reserve(std::size_t new_cap) {
  this->reserve_total(new_cap);
}

template <typename T>
void Vec<T>::push_back(const T &value) {
  this->emplace_back(value);
}

template <typename T>
void Vec<T>::push_back(T &&value) {
  this->emplace_back(std::move(value));
}

template <typename T>
template <typename... Args>
void Vec<T>::emplace_back(Args &&...args) {
  auto size = this->size();
  this->reserve_total(size + 1);
  ::new (reinterpret_cast<T *>(reinterpret_cast<char *>(this->data()) +
                               size * size_of<T>()))
      T(std::forward<Args>(args)...);
  this->set_len(size + 1);
}

template <typename T>
void Vec<T>::clear() {
  this->truncate(0);
}

template <typename T>
typename Vec<T>::iterator Vec<T>::begin() noexcept {
  return Slice<T>(this->data(), this->size()).begin();
}

template <typename T>
typename Vec<T>::iterator Vec<T>::end() noexcept {
  return Slice<T>(this->data(), this->size()).end();
}

template <typename T>
typename Vec<T>::const_iterator Vec<T>::begin() const noexcept {
  return this->cbegin();
}

template <typename T>
typename Vec<T>::const_iterator Vec<T>::end() const noexcept {
  return this->cend();
}

template <typename T>
typename Vec<T>::const_iterator Vec<T>::cbegin() const noexcept {
  return Slice<const T>(this->data(), this->size()).begin();
}

template <typename T>
typename Vec<T>::const_iterator Vec<T>::cend() const noexcept {
  return Slice<const T>(this->data(), this->size()).end();
}

template <typename T>
void Vec<T>::swap(Vec &rhs) noexcept {
  using std::swap;
  swap(this->repr, rhs.repr);
}

template <typename T>
Vec<T>::Vec(unsafe_bitcopy_t, const Vec &bits) noexcept : repr(bits.repr) {}
#endif // CXXBRIDGE1_RUST_VEC

#ifndef CXXBRIDGE1_RUST_ERROR
#define CXXBRIDGE1_RUST_ERROR
class Error final : public std::exception {
public:
  Error(const Error &);
  Error(Error &&) noexcept;
  ~Error() noexcept override;

  Error &operator=(const Error &) &;
  Error &operator=(Error &&) & noexcept;

  const char *what() const noexcept override;

private:
  Error() noexcept = default;
  friend impl<Error>;
  const char *msg;
  std::size_t len;
};
#endif // CXXBRIDGE1_RUST_ERROR

#ifndef CXXBRIDGE1_RUST_OPAQUE
#define CXXBRIDGE1_RUST_OPAQUE
class Opaque {
public:
  Opaque() = delete;
  Opaque(const Opaque &) = delete;
  ~Opaque() = delete;
};
#endif // CXXBRIDGE1_RUST_OPAQUE

#ifndef CXXBRIDGE1_IS_COMPLETE
#define CXXBRIDGE1_IS_COMPLETE
namespace detail {
namespace {
template <typename T, typename = std::size_t>
struct is_complete : std::false_type {};
template <typename T>
struct is_complete<T, decltype(sizeof(T))> : std::true_type {};
} // namespace
} // namespace detail
#endif // CXXBRIDGE1_IS_COMPLETE

#ifndef CXXBRIDGE1_LAYOUT
#define CXXBRIDGE1_LAYOUT
class layout {
  template <typename T>
  friend std::size_t size_of();
  template <typename T>
  friend std::size_t align_of();
  template <typename T>
  static typename std::enable_if<std::is_base_of<Opaque, T>::value,
                                 std::size_t>::type
  do_size_of() {
    return T::layout::size();
  }
  template <typename T>
  static typename std::enable_if<!std::is_base_of<Opaque, T>::value,
                                 std::size_t>::type
  do_size_of() {
    return sizeof(T);
  }
  template <typename T>
  static
      typename std::enable_if<detail::is_complete<T>::value, std::size_t>::type
      size_of() {
    return do_size_of<T>();
  }
  template <typename T>
  static typename std::enable_if<std::is_base_of<Opaque, T>::value,
                                 std::size_t>::type
  do_align_of() {
    return T::layout::align();
  }
  template <typename T>
  static typename std::enable_if<!std::is_base_of<Opaque, T>::value,
                                 std::size_t>::type
  do_align_of() {
    return alignof(T);
  }
  template <typename T>
  static
      typename std::enable_if<detail::is_complete<T>::value, std::size_t>::type
      align_of() {
    return do_align_of<T>();
  }
};

template <typename T>
std::size_t size_of() {
  return layout::size_of<T>();
}

template <typename T>
std::size_t align_of() {
  return layout::align_of<T>();
}
#endif // CXXBRIDGE1_LAYOUT

#ifndef CXXBRIDGE1_RELOCATABLE
#define CXXBRIDGE1_RELOCATABLE
namespace detail {
template <typename... Ts>
struct make_void {
  using type = void;
};

template <typename... Ts>
using void_t = typename make_void<Ts...>::type;

template <typename Void, template <typename...> class, typename...>
struct detect : std::false_type {};
template <template <typename...> class T, typename... A>
struct detect<void_t<T<A...>>, T, A...> : std::true_type {};

template <template <typename...> class T, typename... A>
using is_detected = detect<void, T, A...>;

template <typename T>
using detect_IsRelocatable = typename T::IsRelocatable;

template <typename T>
struct get_IsRelocatable
    : std::is_same<typename T::IsRelocatable, std::true_type> {};
} // namespace detail

template <typename T>
struct IsRelocatable
    : std::conditional<
          detail::is_detected<detail::detect_IsRelocatable, T>::value,
          detail::get_IsRelocatable<T>,
          std::integral_constant<
              bool, std::is_trivially_move_constructible<T>::value &&
                        std::is_trivially_destructible<T>::value>>::type {};
#endif // CXXBRIDGE1_RELOCATABLE

namespace repr {
struct PtrLen final {
  void *ptr;
  ::std::size_t len;
};
} // namespace repr

namespace detail {
template <typename T, typename = void *>
struct operator_new {
  void *operator()(::std::size_t sz) { return ::operator new(sz); }
};

template <typename T>
struct operator_new<T, decltype(T::operator new(sizeof(T)))> {
  void *operator()(::std::size_t sz) { return T::operator new(sz); }
};

class Fail final {
  ::rust::repr::PtrLen &throw$;
public:
  Fail(::rust::repr::PtrLen &throw$) noexcept : throw$(throw$) {}
  void operator()(char const *) noexcept;
  void operator()(std::string const &) noexcept;
};
} // namespace detail

template <typename T>
union ManuallyDrop {
  T value;
  ManuallyDrop(T &&value) : value(::std::move(value)) {}
  ~ManuallyDrop() {}
};

template <typename T>
union MaybeUninit {
  T value;
  void *operator new(::std::size_t sz) { return detail::operator_new<T>{}(sz); }
  MaybeUninit() {}
  ~MaybeUninit() {}
};

namespace {
template <>
class impl<Error> final {
public:
  static Error error(repr::PtrLen repr) noexcept {
    Error error;
    error.msg = static_cast<char const *>(repr.ptr);
    error.len = repr.len;
    return error;
  }
};

template <bool> struct deleter_if {
  template <typename T> void operator()(T *) {}
};
template <> struct deleter_if<true> {
  template <typename T> void operator()(T *ptr) { ptr->~T(); }
};
} // namespace
} // namespace cxxbridge1

namespace behavior {
class missing {};
missing trycatch(...);

template <typename Try, typename Fail>
static typename ::std::enable_if<::std::is_same<
    decltype(trycatch(::std::declval<Try>(), ::std::declval<Fail>())),
    missing>::value>::type
trycatch(Try &&func, Fail &&fail) noexcept try {
  func();
} catch (::std::exception const &e) {
  fail(e.what());
}
} // namespace behavior
} // namespace rust

#if __cplusplus >= 201402L
#define CXX_DEFAULT_VALUE(value) = value
#else
#define CXX_DEFAULT_VALUE(value)
#endif

namespace tch_checkpoint {
  struct Device;
  struct Stream;
  struct Header;
  struct Schema;
  struct Argument;
  struct Usage;
  struct DeviceMemory;
  struct Weight;
  using RawTensor = ::tch_checkpoint::RawTensor;
  using Event = ::tch_checkpoint::Event;
  using Call = ::tch_checkpoint::Call;
  using Captured = ::tch_checkpoint::Captured;
  using Generator = ::tch_checkpoint::Generator;
  using Replay = ::tch_checkpoint::Replay;
  using TensorList = ::tch_checkpoint::TensorList;
  using ThreadState = ::tch_checkpoint::ThreadState;
  using ThreadStateGuard = ::tch_checkpoint::ThreadStateGuard;
  using Edge = ::tch_checkpoint::Edge;
  struct BoxedKernel;
  struct BoxedSaved;
  struct BoxedBackward;
  struct BoxedRerun;
  struct RunningPass;
}

namespace tch_checkpoint {
#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$Device
#define CXXBRIDGE1_STRUCT_tch_checkpoint$Device
// A device of any backend, including those that `tch` cannot name.
struct Device final {
  // Its `c10::DeviceType`.
  ::std::int8_t kind CXX_DEFAULT_VALUE(0);
  // Its number among the devices of that type; -1 for the CPU.
  ::std::int8_t index CXX_DEFAULT_VALUE(0);

  bool operator==(Device const &) const noexcept;
  bool operator!=(Device const &) const noexcept;
  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$Device

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$Stream
#define CXXBRIDGE1_STRUCT_tch_checkpoint$Stream
// A queue of work on a device.
struct Stream final {
  // The device that runs it.
  ::tch_checkpoint::Device device;
  // The backend's name for it.
  ::std::int64_t id CXX_DEFAULT_VALUE(0);

  bool operator==(Stream const &) const noexcept;
  bool operator!=(Stream const &) const noexcept;
  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$Stream

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$Header
#define CXXBRIDGE1_STRUCT_tch_checkpoint$Header
struct Header final {
  ::std::uint64_t keys CXX_DEFAULT_VALUE(0);
  ::std::int64_t offset CXX_DEFAULT_VALUE(0);
  ::std::int8_t dtype CXX_DEFAULT_VALUE(0);
  ::std::uint8_t item_size CXX_DEFAULT_VALUE(0);
  bool requires_grad CXX_DEFAULT_VALUE(false);
  bool is_wrapped_number CXX_DEFAULT_VALUE(false);
  ::tch_checkpoint::Device device;

  bool operator==(Header const &) const noexcept;
  bool operator!=(Header const &) const noexcept;
  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$Header

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$Schema
#define CXXBRIDGE1_STRUCT_tch_checkpoint$Schema
// What an operator declares about itself.
struct Schema final {
  // Its name with its namespace, and without its overload.
  ::rust::String name;
  // Its arguments, in order.
  ::rust::Vec<::tch_checkpoint::Argument> arguments;
  // Whether it returns a tensor that is declared to alias no argument.
  bool returns_new_tensors CXX_DEFAULT_VALUE(false);
  // Whether it draws random numbers.
  bool is_seeded CXX_DEFAULT_VALUE(false);
  // Whether it changes a tensor's shape or storage in place, and none of its values.
  bool is_inplace_view CXX_DEFAULT_VALUE(false);
  // Whether autograd splits it into other operators.
  bool is_composite CXX_DEFAULT_VALUE(false);
  // Whether each element of its result comes from the operands' elements at that place.
  bool is_pointwise CXX_DEFAULT_VALUE(false);

  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$Schema

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$Argument
#define CXXBRIDGE1_STRUCT_tch_checkpoint$Argument
// What an operator declares about one argument.
struct Argument final {
  // Its name.
  ::rust::String name;
  // Whether the operator writes to it.
  bool is_written CXX_DEFAULT_VALUE(false);
  // Whether it is an `out=` argument.
  bool is_out CXX_DEFAULT_VALUE(false);

  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$Argument

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$Usage
#define CXXBRIDGE1_STRUCT_tch_checkpoint$Usage
// Bytes that an allocator has handed out.
struct Usage final {
  // Now.
  ::std::size_t current CXX_DEFAULT_VALUE(0);
  // At most, since the peak was last reset.
  ::std::size_t peak CXX_DEFAULT_VALUE(0);
  // What an accelerator's allocator has taken from the device, free blocks included.
  ::std::size_t reserved CXX_DEFAULT_VALUE(0);
  // All that an accelerator's allocator has ever had back.
  ::std::size_t freed CXX_DEFAULT_VALUE(0);
  // How often it had to return its free blocks to get a new one, for which the host waits.
  ::std::size_t retries CXX_DEFAULT_VALUE(0);

  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$Usage

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$DeviceMemory
#define CXXBRIDGE1_STRUCT_tch_checkpoint$DeviceMemory
// An accelerator's memory, as its driver sees it.
struct DeviceMemory final {
  // What no process has taken.
  ::std::size_t free CXX_DEFAULT_VALUE(0);
  // All of it.
  ::std::size_t total CXX_DEFAULT_VALUE(0);

  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$DeviceMemory

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$Weight
#define CXXBRIDGE1_STRUCT_tch_checkpoint$Weight
// A tensor that may be one of a model's weights.
struct Weight final {
  // The size of its elements, or zero if the tensor is gone.
  ::std::size_t bytes CXX_DEFAULT_VALUE(0);
  // Where it lives.
  ::tch_checkpoint::Device device;
  // Whether it needs a gradient.
  bool is_trained CXX_DEFAULT_VALUE(false);
  // Whether it has one now.
  bool has_gradient CXX_DEFAULT_VALUE(false);

  using IsRelocatable = ::std::true_type;
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$Weight

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedKernel
#define CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedKernel
struct BoxedKernel final : public ::rust::Opaque {
  ~BoxedKernel() = delete;

private:
  friend ::rust::layout;
  struct layout {
    static ::std::size_t size() noexcept;
    static ::std::size_t align() noexcept;
  };
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedKernel

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedSaved
#define CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedSaved
struct BoxedSaved final : public ::rust::Opaque {
  ~BoxedSaved() = delete;

private:
  friend ::rust::layout;
  struct layout {
    static ::std::size_t size() noexcept;
    static ::std::size_t align() noexcept;
  };
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedSaved

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedBackward
#define CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedBackward
struct BoxedBackward final : public ::rust::Opaque {
  ~BoxedBackward() = delete;

private:
  friend ::rust::layout;
  struct layout {
    static ::std::size_t size() noexcept;
    static ::std::size_t align() noexcept;
  };
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedBackward

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedRerun
#define CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedRerun
struct BoxedRerun final : public ::rust::Opaque {
  ~BoxedRerun() = delete;

private:
  friend ::rust::layout;
  struct layout {
    static ::std::size_t size() noexcept;
    static ::std::size_t align() noexcept;
  };
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$BoxedRerun

#ifndef CXXBRIDGE1_STRUCT_tch_checkpoint$RunningPass
#define CXXBRIDGE1_STRUCT_tch_checkpoint$RunningPass
struct RunningPass final : public ::rust::Opaque {
  ~RunningPass() = delete;

private:
  friend ::rust::layout;
  struct layout {
    static ::std::size_t size() noexcept;
    static ::std::size_t align() noexcept;
  };
};
#endif // CXXBRIDGE1_STRUCT_tch_checkpoint$RunningPass
} // namespace tch_checkpoint

static_assert(
    ::rust::IsRelocatable<::tch_checkpoint::Storage>::value,
    "type tch_checkpoint::Storage should be trivially move constructible and trivially destructible in C++ to be used as a return value of `copy_storage`, `storage_of`, `allocate` in Rust");
static_assert(
    ::rust::IsRelocatable<::tch_checkpoint::WeakTensor>::value,
    "type tch_checkpoint::WeakTensor should be trivially move constructible and trivially destructible in C++ to be used as a return value of `copy_weak_tensor`, `downgrade_tensor`, `downgrade_base` in Rust");
static_assert(
    ::rust::IsRelocatable<::tch_checkpoint::WeakStorage>::value,
    "type tch_checkpoint::WeakStorage should be trivially move constructible and trivially destructible in C++ to be used as a return value of `copy_weak_storage`, `downgrade` in Rust");
static_assert(
    ::rust::IsRelocatable<::tch_checkpoint::Version>::value,
    "type tch_checkpoint::Version should be trivially move constructible and trivially destructible in C++ to be used as a return value of `copy_version`, `version_of` in Rust");

namespace tch_checkpoint {
extern "C" {
bool tch_checkpoint$cxxbridge1$206$Device$operator$eq(Device const &, Device const &) noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$Device$operator$hash(Device const &) noexcept;
bool tch_checkpoint$cxxbridge1$206$Stream$operator$eq(Stream const &, Stream const &) noexcept;
bool tch_checkpoint$cxxbridge1$206$Header$operator$eq(Header const &, Header const &) noexcept;

void tch_checkpoint$cxxbridge1$206$copy_storage(::tch_checkpoint::Storage const &handle, ::tch_checkpoint::Storage *return$) noexcept {
  ::tch_checkpoint::Storage (*copy_storage$)(::tch_checkpoint::Storage const &) = ::tch_checkpoint::copy_handle;
  new (return$) ::tch_checkpoint::Storage(copy_storage$(handle));
}

void tch_checkpoint$cxxbridge1$206$copy_weak_storage(::tch_checkpoint::WeakStorage const &handle, ::tch_checkpoint::WeakStorage *return$) noexcept {
  ::tch_checkpoint::WeakStorage (*copy_weak_storage$)(::tch_checkpoint::WeakStorage const &) = ::tch_checkpoint::copy_handle;
  new (return$) ::tch_checkpoint::WeakStorage(copy_weak_storage$(handle));
}

void tch_checkpoint$cxxbridge1$206$copy_weak_tensor(::tch_checkpoint::WeakTensor const &handle, ::tch_checkpoint::WeakTensor *return$) noexcept {
  ::tch_checkpoint::WeakTensor (*copy_weak_tensor$)(::tch_checkpoint::WeakTensor const &) = ::tch_checkpoint::copy_handle;
  new (return$) ::tch_checkpoint::WeakTensor(copy_weak_tensor$(handle));
}

void tch_checkpoint$cxxbridge1$206$copy_version(::tch_checkpoint::Version const &handle, ::tch_checkpoint::Version *return$) noexcept {
  ::tch_checkpoint::Version (*copy_version$)(::tch_checkpoint::Version const &) = ::tch_checkpoint::copy_handle;
  new (return$) ::tch_checkpoint::Version(copy_version$(handle));
}

void tch_checkpoint$cxxbridge1$206$destroy_storage(::tch_checkpoint::Storage &handle) noexcept {
  void (*destroy_storage$)(::tch_checkpoint::Storage &) = ::tch_checkpoint::destroy_handle;
  destroy_storage$(handle);
}

void tch_checkpoint$cxxbridge1$206$destroy_weak_storage(::tch_checkpoint::WeakStorage &handle) noexcept {
  void (*destroy_weak_storage$)(::tch_checkpoint::WeakStorage &) = ::tch_checkpoint::destroy_handle;
  destroy_weak_storage$(handle);
}

void tch_checkpoint$cxxbridge1$206$destroy_weak_tensor(::tch_checkpoint::WeakTensor &handle) noexcept {
  void (*destroy_weak_tensor$)(::tch_checkpoint::WeakTensor &) = ::tch_checkpoint::destroy_handle;
  destroy_weak_tensor$(handle);
}

void tch_checkpoint$cxxbridge1$206$destroy_version(::tch_checkpoint::Version &handle) noexcept {
  void (*destroy_version$)(::tch_checkpoint::Version &) = ::tch_checkpoint::destroy_handle;
  destroy_version$(handle);
}

bool tch_checkpoint$cxxbridge1$206$is_dense(::tch_checkpoint::RawTensor const &tensor) noexcept {
  bool (*is_dense$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::is_dense;
  return is_dense$(tensor);
}

bool tch_checkpoint$cxxbridge1$206$is_nested(::tch_checkpoint::RawTensor const &tensor) noexcept {
  bool (*is_nested$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::is_nested;
  return is_nested$(tensor);
}

bool tch_checkpoint$cxxbridge1$206$is_quantized(::tch_checkpoint::RawTensor const &tensor) noexcept {
  bool (*is_quantized$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::is_quantized;
  return is_quantized$(tensor);
}

bool tch_checkpoint$cxxbridge1$206$has_weak_handle(::tch_checkpoint::RawTensor const &tensor) noexcept {
  bool (*has_weak_handle$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::has_weak_handle;
  return has_weak_handle$(tensor);
}

bool tch_checkpoint$cxxbridge1$206$is_parameter(::tch_checkpoint::RawTensor const &tensor) noexcept {
  bool (*is_parameter$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::is_parameter;
  return is_parameter$(tensor);
}

bool tch_checkpoint$cxxbridge1$206$has_history(::tch_checkpoint::RawTensor const &tensor) noexcept {
  bool (*has_history$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::has_history;
  return has_history$(tensor);
}

void tch_checkpoint$cxxbridge1$206$tensor_device(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::Device *return$) noexcept {
  ::tch_checkpoint::Device (*tensor_device$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::tensor_device;
  new (return$) ::tch_checkpoint::Device(tensor_device$(tensor));
}

void tch_checkpoint$cxxbridge1$206$header(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::Header *return$) noexcept {
  ::tch_checkpoint::Header (*header$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::header;
  new (return$) ::tch_checkpoint::Header(header$(tensor));
}

void tch_checkpoint$cxxbridge1$206$sizes(::tch_checkpoint::RawTensor const &tensor, ::rust::Slice<::std::int64_t const> *return$) noexcept {
  ::rust::Slice<::std::int64_t const> (*sizes$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::sizes;
  new (return$) ::rust::Slice<::std::int64_t const>(sizes$(tensor));
}

void tch_checkpoint$cxxbridge1$206$strides(::tch_checkpoint::RawTensor const &tensor, ::rust::Slice<::std::int64_t const> *return$) noexcept {
  ::rust::Slice<::std::int64_t const> (*strides$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::strides;
  new (return$) ::rust::Slice<::std::int64_t const>(strides$(tensor));
}

::std::size_t tch_checkpoint$cxxbridge1$206$storage_id(::tch_checkpoint::RawTensor const &tensor) noexcept {
  ::std::size_t (*storage_id$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::storage_id;
  return storage_id$(tensor);
}

void tch_checkpoint$cxxbridge1$206$storage_of(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::Storage *return$) noexcept {
  ::tch_checkpoint::Storage (*storage_of$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::storage_of;
  new (return$) ::tch_checkpoint::Storage(storage_of$(tensor));
}

void tch_checkpoint$cxxbridge1$206$version_of(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::Version *return$) noexcept {
  ::tch_checkpoint::Version (*version_of$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::version_of;
  new (return$) ::tch_checkpoint::Version(version_of$(tensor));
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$without_history(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::RawTensor **return$) noexcept {
  ::tch_checkpoint::RawTensor *(*without_history$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::without_history;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::RawTensor *(without_history$(tensor));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$new_view(::tch_checkpoint::Storage const &storage, ::tch_checkpoint::Header const &header, ::rust::Slice<::std::int64_t const> dims, ::tch_checkpoint::RawTensor **return$) noexcept {
  ::tch_checkpoint::RawTensor *(*new_view$)(::tch_checkpoint::Storage const &, ::tch_checkpoint::Header const &, ::rust::Slice<::std::int64_t const>) = ::tch_checkpoint::new_view;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::RawTensor *(new_view$(storage, header, dims));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$new_byte_view(::tch_checkpoint::Storage const &storage, ::tch_checkpoint::RawTensor **return$) noexcept {
  ::tch_checkpoint::RawTensor *(*new_byte_view$)(::tch_checkpoint::Storage const &) = ::tch_checkpoint::new_byte_view;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::RawTensor *(new_byte_view$(storage));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$share_version(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::Version const &version) noexcept {
  void (*share_version$)(::tch_checkpoint::RawTensor const &, ::tch_checkpoint::Version const &) = ::tch_checkpoint::share_version;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        share_version$(tensor, version);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$allocate(::tch_checkpoint::Device *device, ::std::size_t bytes, ::tch_checkpoint::Storage *return$) noexcept {
  ::tch_checkpoint::Storage (*allocate$)(::tch_checkpoint::Device, ::std::size_t) = ::tch_checkpoint::allocate;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Storage(allocate$(::std::move(*device), bytes));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$zero_bytes(::tch_checkpoint::Storage const &storage) noexcept {
  void (*zero_bytes$)(::tch_checkpoint::Storage const &) = ::tch_checkpoint::zero_bytes;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        zero_bytes$(storage);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::std::size_t tch_checkpoint$cxxbridge1$206$storage_bytes(::tch_checkpoint::Storage const &storage) noexcept {
  ::std::size_t (*storage_bytes$)(::tch_checkpoint::Storage const &) = ::tch_checkpoint::storage_bytes;
  return storage_bytes$(storage);
}

void tch_checkpoint$cxxbridge1$206$storage_device(::tch_checkpoint::Storage const &storage, ::tch_checkpoint::Device *return$) noexcept {
  ::tch_checkpoint::Device (*storage_device$)(::tch_checkpoint::Storage const &) = ::tch_checkpoint::storage_device;
  new (return$) ::tch_checkpoint::Device(storage_device$(storage));
}

bool tch_checkpoint$cxxbridge1$206$is_unique(::tch_checkpoint::Storage const &storage) noexcept {
  bool (*is_unique$)(::tch_checkpoint::Storage const &) = ::tch_checkpoint::is_unique;
  return is_unique$(storage);
}

void tch_checkpoint$cxxbridge1$206$read_bytes(::tch_checkpoint::Storage const &storage, ::std::size_t offset, ::rust::Slice<::std::uint8_t > target) noexcept {
  void (*read_bytes$)(::tch_checkpoint::Storage const &, ::std::size_t, ::rust::Slice<::std::uint8_t >) = ::tch_checkpoint::read_bytes;
  read_bytes$(storage, offset, target);
}

void tch_checkpoint$cxxbridge1$206$write_bytes(::tch_checkpoint::Storage &storage, ::std::size_t offset, ::rust::Slice<::std::uint8_t const> source) noexcept {
  void (*write_bytes$)(::tch_checkpoint::Storage &, ::std::size_t, ::rust::Slice<::std::uint8_t const>) = ::tch_checkpoint::write_bytes;
  write_bytes$(storage, offset, source);
}

void tch_checkpoint$cxxbridge1$206$downgrade(::tch_checkpoint::Storage const &storage, ::tch_checkpoint::WeakStorage *return$) noexcept {
  ::tch_checkpoint::WeakStorage (*downgrade$)(::tch_checkpoint::Storage const &) = ::tch_checkpoint::downgrade;
  new (return$) ::tch_checkpoint::WeakStorage(downgrade$(storage));
}

void tch_checkpoint$cxxbridge1$206$upgrade(::tch_checkpoint::WeakStorage const &storage, ::tch_checkpoint::Storage *return$) noexcept {
  ::tch_checkpoint::Storage (*upgrade$)(::tch_checkpoint::WeakStorage const &) = ::tch_checkpoint::upgrade;
  new (return$) ::tch_checkpoint::Storage(upgrade$(storage));
}

void tch_checkpoint$cxxbridge1$206$downgrade_tensor(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::WeakTensor *return$) noexcept {
  ::tch_checkpoint::WeakTensor (*downgrade_tensor$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::downgrade_tensor;
  new (return$) ::tch_checkpoint::WeakTensor(downgrade_tensor$(tensor));
}

void tch_checkpoint$cxxbridge1$206$downgrade_base(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::WeakTensor *return$) noexcept {
  ::tch_checkpoint::WeakTensor (*downgrade_base$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::downgrade_base;
  new (return$) ::tch_checkpoint::WeakTensor(downgrade_base$(tensor));
}

void tch_checkpoint$cxxbridge1$206$weight_of(::tch_checkpoint::WeakTensor const &tensor, ::tch_checkpoint::Weight *return$) noexcept {
  ::tch_checkpoint::Weight (*weight_of$)(::tch_checkpoint::WeakTensor const &) = ::tch_checkpoint::weight_of;
  new (return$) ::tch_checkpoint::Weight(weight_of$(tensor));
}

::tch_checkpoint::RawTensor *tch_checkpoint$cxxbridge1$206$upgrade_tensor(::tch_checkpoint::WeakTensor const &tensor) noexcept {
  ::tch_checkpoint::RawTensor *(*upgrade_tensor$)(::tch_checkpoint::WeakTensor const &) = ::tch_checkpoint::upgrade_tensor;
  return upgrade_tensor$(tensor);
}

::std::uint32_t tch_checkpoint$cxxbridge1$206$current_version(::tch_checkpoint::Version const &version) noexcept {
  ::std::uint32_t (*current_version$)(::tch_checkpoint::Version const &) = ::tch_checkpoint::current_version;
  return current_version$(version);
}

void tch_checkpoint$cxxbridge1$206$advance_version(::tch_checkpoint::Version const &version) noexcept {
  void (*advance_version$)(::tch_checkpoint::Version const &) = ::tch_checkpoint::advance_version;
  advance_version$(version);
}

bool tch_checkpoint$cxxbridge1$206$can_take_bytes() noexcept {
  bool (*can_take_bytes$)() = ::tch_checkpoint::can_take_bytes;
  return can_take_bytes$();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$take_bytes(::tch_checkpoint::Storage const &storage, ::rust::Str message, ::tch_checkpoint::Storage *return$) noexcept {
  ::tch_checkpoint::Storage (*take_bytes$)(::tch_checkpoint::Storage const &, ::rust::Str) = ::tch_checkpoint::take_bytes;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Storage(take_bytes$(storage, message));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$put_bytes_back(::tch_checkpoint::Storage const &storage, ::tch_checkpoint::Storage const &bytes) noexcept {
  void (*put_bytes_back$)(::tch_checkpoint::Storage const &, ::tch_checkpoint::Storage const &) = ::tch_checkpoint::put_bytes_back;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        put_bytes_back$(storage, bytes);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$current_stream(::tch_checkpoint::Device *device, ::tch_checkpoint::Stream *return$) noexcept {
  ::tch_checkpoint::Stream (*current_stream$)(::tch_checkpoint::Device) = ::tch_checkpoint::current_stream;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Stream(current_stream$(::std::move(*device)));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$exchange_stream(::tch_checkpoint::Stream *stream, ::tch_checkpoint::Stream *return$) noexcept {
  ::tch_checkpoint::Stream (*exchange_stream$)(::tch_checkpoint::Stream) = ::tch_checkpoint::exchange_stream;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Stream(exchange_stream$(::std::move(*stream)));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$spare_stream(::tch_checkpoint::Device *device, ::tch_checkpoint::Stream *return$) noexcept {
  ::tch_checkpoint::Stream (*spare_stream$)(::tch_checkpoint::Device) = ::tch_checkpoint::spare_stream;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Stream(spare_stream$(::std::move(*device)));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$record_stream(::tch_checkpoint::Storage const &storage, ::tch_checkpoint::Stream *stream) noexcept {
  void (*record_stream$)(::tch_checkpoint::Storage const &, ::tch_checkpoint::Stream) = ::tch_checkpoint::record_stream;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        record_stream$(storage, ::std::move(*stream));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$record_event(::tch_checkpoint::Stream *stream, bool is_timed, ::tch_checkpoint::Event **return$) noexcept {
  ::std::unique_ptr<::tch_checkpoint::Event> (*record_event$)(::tch_checkpoint::Stream, bool) = ::tch_checkpoint::record_event;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Event *(record_event$(::std::move(*stream), is_timed).release());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$milliseconds_between(::tch_checkpoint::Event const &start, ::tch_checkpoint::Event const &end, double *return$) noexcept {
  double (*milliseconds_between$)(::tch_checkpoint::Event const &, ::tch_checkpoint::Event const &) = ::tch_checkpoint::milliseconds_between;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) double(milliseconds_between$(start, end));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$wait_for_event(::tch_checkpoint::Stream *waiter, ::tch_checkpoint::Event const &event) noexcept {
  void (*wait_for_event$)(::tch_checkpoint::Stream, ::tch_checkpoint::Event const &) = ::tch_checkpoint::wait_for_event;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        wait_for_event$(::std::move(*waiter), event);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$synchronize_event(::tch_checkpoint::Event const &event) noexcept {
  void (*synchronize_event$)(::tch_checkpoint::Event const &) = ::tch_checkpoint::synchronize_event;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        synchronize_event$(event);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$is_reached(::tch_checkpoint::Event const &event, bool *return$) noexcept {
  bool (*is_reached$)(::tch_checkpoint::Event const &) = ::tch_checkpoint::is_reached;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) bool(is_reached$(event));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$allocate_pinned(::tch_checkpoint::Device *device, ::std::size_t bytes, ::tch_checkpoint::Storage *return$) noexcept {
  ::tch_checkpoint::Storage (*allocate_pinned$)(::tch_checkpoint::Device, ::std::size_t) = ::tch_checkpoint::allocate_pinned;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Storage(allocate_pinned$(::std::move(*device), bytes));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$queue_copy(::tch_checkpoint::RawTensor const &target, ::tch_checkpoint::RawTensor const &source) noexcept {
  void (*queue_copy$)(::tch_checkpoint::RawTensor const &, ::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::queue_copy;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        queue_copy$(target, source);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$random_state(::tch_checkpoint::Device *device, ::rust::Vec<::std::uint8_t> *return$) noexcept {
  ::rust::Vec<::std::uint8_t> (*random_state$)(::tch_checkpoint::Device) = ::tch_checkpoint::random_state;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::rust::Vec<::std::uint8_t>(random_state$(::std::move(*device)));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$set_random_state(::tch_checkpoint::Device *device, ::rust::Slice<::std::uint8_t const> state) noexcept {
  void (*set_random_state$)(::tch_checkpoint::Device, ::rust::Slice<::std::uint8_t const>) = ::tch_checkpoint::set_random_state;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        set_random_state$(::std::move(*device), state);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$is_freshly_seeded(::tch_checkpoint::Device *device, bool *return$) noexcept {
  bool (*is_freshly_seeded$)(::tch_checkpoint::Device) = ::tch_checkpoint::is_freshly_seeded;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) bool(is_freshly_seeded$(::std::move(*device)));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

bool tch_checkpoint$cxxbridge1$206$benchmarks_convolutions() noexcept {
  bool (*benchmarks_convolutions$)() = ::tch_checkpoint::benchmarks_convolutions;
  return benchmarks_convolutions$();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$load_library_beside_libtorch(::rust::Str name, bool *return$) noexcept {
  bool (*load_library_beside_libtorch$)(::rust::Str) = ::tch_checkpoint::load_library_beside_libtorch;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) bool(load_library_beside_libtorch$(name));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

void tch_checkpoint$cxxbridge1$206$count_cpu_allocations() noexcept {
  void (*count_cpu_allocations$)() = ::tch_checkpoint::count_cpu_allocations;
  count_cpu_allocations$();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$device_usage(::tch_checkpoint::Device *device, ::tch_checkpoint::Usage *return$) noexcept {
  ::tch_checkpoint::Usage (*device_usage$)(::tch_checkpoint::Device) = ::tch_checkpoint::device_usage;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Usage(device_usage$(::std::move(*device)));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$device_memory(::tch_checkpoint::Device *device, ::tch_checkpoint::DeviceMemory *return$) noexcept {
  ::tch_checkpoint::DeviceMemory (*device_memory$)(::tch_checkpoint::Device) = ::tch_checkpoint::device_memory;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::DeviceMemory(device_memory$(::std::move(*device)));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$allocator_settings(::rust::String *return$) noexcept {
  ::rust::String (*allocator_settings$)() = ::tch_checkpoint::allocator_settings;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::rust::String(allocator_settings$());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$set_allocator_settings(::rust::Str settings) noexcept {
  void (*set_allocator_settings$)(::rust::Str) = ::tch_checkpoint::set_allocator_settings;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        set_allocator_settings$(settings);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$empty_device_cache(::tch_checkpoint::Device *device) noexcept {
  void (*empty_device_cache$)(::tch_checkpoint::Device) = ::tch_checkpoint::empty_device_cache;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        empty_device_cache$(::std::move(*device));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$reset_device_peak(::tch_checkpoint::Device *device) noexcept {
  void (*reset_device_peak$)(::tch_checkpoint::Device) = ::tch_checkpoint::reset_device_peak;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        reset_device_peak$(::std::move(*device));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

bool tch_checkpoint$cxxbridge1$206$can_unpin() noexcept {
  bool (*can_unpin$)() = ::tch_checkpoint::can_unpin;
  return can_unpin$();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$empty_pinned_cache(::tch_checkpoint::Device *device) noexcept {
  void (*empty_pinned_cache$)(::tch_checkpoint::Device) = ::tch_checkpoint::empty_pinned_cache;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        empty_pinned_cache$(::std::move(*device));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::std::size_t tch_checkpoint$cxxbridge1$206$Call$operand_count(::tch_checkpoint::Call const &self) noexcept {
  ::std::size_t (::tch_checkpoint::Call::*operand_count$)() const = &::tch_checkpoint::Call::operand_count;
  return (self.*operand_count$)();
}

void tch_checkpoint$cxxbridge1$206$Call$operand(::tch_checkpoint::Call const &self, ::std::size_t index, ::tch_checkpoint::RawTensor const **return$) noexcept {
  ::tch_checkpoint::RawTensor const &(::tch_checkpoint::Call::*operand$)(::std::size_t) const = &::tch_checkpoint::Call::operand;
  new (return$) ::tch_checkpoint::RawTensor const *(&(self.*operand$)(index));
}

::std::size_t tch_checkpoint$cxxbridge1$206$Call$operand_argument(::tch_checkpoint::Call const &self, ::std::size_t index) noexcept {
  ::std::size_t (::tch_checkpoint::Call::*operand_argument$)(::std::size_t) const = &::tch_checkpoint::Call::operand_argument;
  return (self.*operand_argument$)(index);
}

::std::int32_t tch_checkpoint$cxxbridge1$206$Call$operand_element(::tch_checkpoint::Call const &self, ::std::size_t index) noexcept {
  ::std::int32_t (::tch_checkpoint::Call::*operand_element$)(::std::size_t) const = &::tch_checkpoint::Call::operand_element;
  return (self.*operand_element$)(index);
}

::std::size_t tch_checkpoint$cxxbridge1$206$Call$result_count(::tch_checkpoint::Call const &self) noexcept {
  ::std::size_t (::tch_checkpoint::Call::*result_count$)() const = &::tch_checkpoint::Call::result_count;
  return (self.*result_count$)();
}

void tch_checkpoint$cxxbridge1$206$Call$result(::tch_checkpoint::Call const &self, ::std::size_t index, ::tch_checkpoint::RawTensor const **return$) noexcept {
  ::tch_checkpoint::RawTensor const &(::tch_checkpoint::Call::*result$)(::std::size_t) const = &::tch_checkpoint::Call::result;
  new (return$) ::tch_checkpoint::RawTensor const *(&(self.*result$)(index));
}

bool tch_checkpoint$cxxbridge1$206$Call$is_capturable(::tch_checkpoint::Call const &self) noexcept {
  bool (::tch_checkpoint::Call::*is_capturable$)() const = &::tch_checkpoint::Call::is_capturable;
  return (self.*is_capturable$)();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$number_argument(::tch_checkpoint::Call const &self, ::std::size_t index, double *return$) noexcept {
  double (::tch_checkpoint::Call::*number_argument$)(::std::size_t) const = &::tch_checkpoint::Call::number_argument;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) double((self.*number_argument$)(index));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$numbers_argument(::tch_checkpoint::Call const &self, ::std::size_t index, ::rust::Vec<double> *return$) noexcept {
  ::rust::Vec<double> (::tch_checkpoint::Call::*numbers_argument$)(::std::size_t) const = &::tch_checkpoint::Call::numbers_argument;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::rust::Vec<double>((self.*numbers_argument$)(index));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::std::size_t tch_checkpoint$cxxbridge1$206$Call$hash_of_numbers(::tch_checkpoint::Call const &self) noexcept {
  ::std::size_t (::tch_checkpoint::Call::*hash_of_numbers$)() const = &::tch_checkpoint::Call::hash_of_numbers;
  return (self.*hash_of_numbers$)();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$device(::tch_checkpoint::Call const &self, ::tch_checkpoint::Device *return$) noexcept {
  ::tch_checkpoint::Device (::tch_checkpoint::Call::*device$)() const = &::tch_checkpoint::Call::device;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Device((self.*device$)());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$result_bytes_on_meta(::tch_checkpoint::Call const &self, ::std::size_t *return$) noexcept {
  ::std::size_t (::tch_checkpoint::Call::*result_bytes_on_meta$)() const = &::tch_checkpoint::Call::result_bytes_on_meta;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::std::size_t((self.*result_bytes_on_meta$)());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::tch_checkpoint::Captured *tch_checkpoint$cxxbridge1$206$Call$capture(::tch_checkpoint::Call const &self) noexcept {
  ::std::unique_ptr<::tch_checkpoint::Captured> (::tch_checkpoint::Call::*capture$)() const = &::tch_checkpoint::Call::capture;
  return (self.*capture$)().release();
}

bool tch_checkpoint$cxxbridge1$206$Call$run(::tch_checkpoint::Call &self) noexcept {
  bool (::tch_checkpoint::Call::*run$)() = &::tch_checkpoint::Call::run;
  return (self.*run$)();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$run_on_private_generator(::tch_checkpoint::Call &self, ::std::size_t argument, ::tch_checkpoint::Generator **return$) noexcept {
  ::std::unique_ptr<::tch_checkpoint::Generator> (::tch_checkpoint::Call::*run_on_private_generator$)(::std::size_t) = &::tch_checkpoint::Call::run_on_private_generator;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Generator *((self.*run_on_private_generator$)(argument).release());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$draw_from(::tch_checkpoint::Call &self, ::std::size_t argument, ::tch_checkpoint::Generator const &generator) noexcept {
  void (::tch_checkpoint::Call::*draw_from$)(::std::size_t, ::tch_checkpoint::Generator const &) = &::tch_checkpoint::Call::draw_from;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        (self.*draw_from$)(argument, generator);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

bool tch_checkpoint$cxxbridge1$206$Call$has_failed(::tch_checkpoint::Call const &self) noexcept {
  bool (::tch_checkpoint::Call::*has_failed$)() const = &::tch_checkpoint::Call::has_failed;
  return (self.*has_failed$)();
}

void tch_checkpoint$cxxbridge1$206$Call$look_inside(::tch_checkpoint::Call &self) noexcept {
  void (::tch_checkpoint::Call::*look_inside$)() = &::tch_checkpoint::Call::look_inside;
  (self.*look_inside$)();
}

void tch_checkpoint$cxxbridge1$206$Call$zero_allocations(::tch_checkpoint::Call &self) noexcept {
  void (::tch_checkpoint::Call::*zero_allocations$)() = &::tch_checkpoint::Call::zero_allocations;
  (self.*zero_allocations$)();
}

void tch_checkpoint$cxxbridge1$206$Call$out_of_memory_message(::tch_checkpoint::Call const &self, ::rust::String *return$) noexcept {
  ::rust::String (::tch_checkpoint::Call::*out_of_memory_message$)() const = &::tch_checkpoint::Call::out_of_memory_message;
  new (return$) ::rust::String((self.*out_of_memory_message$)());
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$prepare_rewind(::tch_checkpoint::Call &self) noexcept {
  void (::tch_checkpoint::Call::*prepare_rewind$)() = &::tch_checkpoint::Call::prepare_rewind;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        (self.*prepare_rewind$)();
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Call$rewind(::tch_checkpoint::Call &self) noexcept {
  void (::tch_checkpoint::Call::*rewind$)() = &::tch_checkpoint::Call::rewind;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        (self.*rewind$)();
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::tch_checkpoint::Replay *tch_checkpoint$cxxbridge1$206$new_replay() noexcept {
  ::std::unique_ptr<::tch_checkpoint::Replay> (*new_replay$)() = ::tch_checkpoint::new_replay;
  return new_replay$().release();
}

void tch_checkpoint$cxxbridge1$206$Replay$begin(::tch_checkpoint::Replay &self, ::tch_checkpoint::Captured const &call) noexcept {
  void (::tch_checkpoint::Replay::*begin$)(::tch_checkpoint::Captured const &) = &::tch_checkpoint::Replay::begin;
  (self.*begin$)(call);
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Replay$bind(::tch_checkpoint::Replay &self, ::tch_checkpoint::Captured const &call, ::std::size_t operand, ::tch_checkpoint::Storage const &storage, ::tch_checkpoint::Header const &header, ::rust::Slice<::std::int64_t const> dims) noexcept {
  void (::tch_checkpoint::Replay::*bind$)(::tch_checkpoint::Captured const &, ::std::size_t, ::tch_checkpoint::Storage const &, ::tch_checkpoint::Header const &, ::rust::Slice<::std::int64_t const>) = &::tch_checkpoint::Replay::bind;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        (self.*bind$)(call, operand, storage, header, dims);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Replay$draw_from(::tch_checkpoint::Replay &self, ::std::size_t argument, ::tch_checkpoint::Generator const &generator) noexcept {
  void (::tch_checkpoint::Replay::*draw_from$)(::std::size_t, ::tch_checkpoint::Generator const &) = &::tch_checkpoint::Replay::draw_from;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        (self.*draw_from$)(argument, generator);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$Replay$run(::tch_checkpoint::Replay &self, ::tch_checkpoint::Captured const &call) noexcept {
  void (::tch_checkpoint::Replay::*run$)(::tch_checkpoint::Captured const &) = &::tch_checkpoint::Replay::run;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        (self.*run$)(call);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

void tch_checkpoint$cxxbridge1$206$Replay$clear(::tch_checkpoint::Replay &self) noexcept {
  void (::tch_checkpoint::Replay::*clear$)() = &::tch_checkpoint::Replay::clear;
  (self.*clear$)();
}

::std::size_t tch_checkpoint$cxxbridge1$206$Replay$result_count(::tch_checkpoint::Replay const &self) noexcept {
  ::std::size_t (::tch_checkpoint::Replay::*result_count$)() const = &::tch_checkpoint::Replay::result_count;
  return (self.*result_count$)();
}

void tch_checkpoint$cxxbridge1$206$Replay$result(::tch_checkpoint::Replay const &self, ::std::size_t index, ::tch_checkpoint::RawTensor const **return$) noexcept {
  ::tch_checkpoint::RawTensor const &(::tch_checkpoint::Replay::*result$)(::std::size_t) const = &::tch_checkpoint::Replay::result;
  new (return$) ::tch_checkpoint::RawTensor const *(&(self.*result$)(index));
}

void tch_checkpoint$cxxbridge1$206$schemas(::rust::Vec<::tch_checkpoint::Schema> *return$) noexcept {
  ::rust::Vec<::tch_checkpoint::Schema> (*schemas$)() = ::tch_checkpoint::schemas;
  new (return$) ::rust::Vec<::tch_checkpoint::Schema>(schemas$());
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$register_new_operators() noexcept {
  void (*register_new_operators$)() = ::tch_checkpoint::register_new_operators;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        register_new_operators$();
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

void tch_checkpoint$cxxbridge1$206$set_observing(bool observing) noexcept {
  void (*set_observing$)(bool) = ::tch_checkpoint::set_observing;
  set_observing$(observing);
}

::std::uint64_t tch_checkpoint$cxxbridge1$206$hide_operators() noexcept {
  ::std::uint64_t (*hide_operators$)() = ::tch_checkpoint::hide_operators;
  return hide_operators$();
}

void tch_checkpoint$cxxbridge1$206$restore_hidden(::std::uint64_t excluded) noexcept {
  void (*restore_hidden$)(::std::uint64_t) = ::tch_checkpoint::restore_hidden;
  restore_hidden$(excluded);
}

bool tch_checkpoint$cxxbridge1$206$install_engine() noexcept {
  bool (*install_engine$)() = ::tch_checkpoint::install_engine;
  return install_engine$();
}

bool tch_checkpoint$cxxbridge1$206$is_grad_enabled() noexcept {
  bool (*is_grad_enabled$)() = ::tch_checkpoint::is_grad_enabled;
  return is_grad_enabled$();
}

void tch_checkpoint$cxxbridge1$206$current_node_name(::rust::String *return$) noexcept {
  ::rust::String (*current_node_name$)() = ::tch_checkpoint::current_node_name;
  new (return$) ::rust::String(current_node_name$());
}

bool tch_checkpoint$cxxbridge1$206$is_result_of_newest_node(::tch_checkpoint::RawTensor const &tensor) noexcept {
  bool (*is_result_of_newest_node$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::is_result_of_newest_node;
  return is_result_of_newest_node$(tensor);
}

::std::int64_t tch_checkpoint$cxxbridge1$206$current_backward_id() noexcept {
  ::std::int64_t (*current_backward_id$)() = ::tch_checkpoint::current_backward_id;
  return current_backward_id$();
}

::tch_checkpoint::TensorList *tch_checkpoint$cxxbridge1$206$new_tensor_list() noexcept {
  ::std::unique_ptr<::tch_checkpoint::TensorList> (*new_tensor_list$)() = ::tch_checkpoint::new_tensor_list;
  return new_tensor_list$().release();
}

void tch_checkpoint$cxxbridge1$206$TensorList$push(::tch_checkpoint::TensorList &self, ::tch_checkpoint::RawTensor const &tensor) noexcept {
  void (::tch_checkpoint::TensorList::*push$)(::tch_checkpoint::RawTensor const &) = &::tch_checkpoint::TensorList::push;
  (self.*push$)(tensor);
}

::std::size_t tch_checkpoint$cxxbridge1$206$TensorList$size(::tch_checkpoint::TensorList const &self) noexcept {
  ::std::size_t (::tch_checkpoint::TensorList::*size$)() const = &::tch_checkpoint::TensorList::size;
  return (self.*size$)();
}

void tch_checkpoint$cxxbridge1$206$TensorList$at(::tch_checkpoint::TensorList const &self, ::std::size_t index, ::tch_checkpoint::RawTensor const **return$) noexcept {
  ::tch_checkpoint::RawTensor const &(::tch_checkpoint::TensorList::*at$)(::std::size_t) const = &::tch_checkpoint::TensorList::at;
  new (return$) ::tch_checkpoint::RawTensor const *(&(self.*at$)(index));
}

::tch_checkpoint::ThreadState *tch_checkpoint$cxxbridge1$206$capture_thread_state() noexcept {
  ::std::unique_ptr<::tch_checkpoint::ThreadState> (*capture_thread_state$)() = ::tch_checkpoint::capture_thread_state;
  return capture_thread_state$().release();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$enter_thread_state(::tch_checkpoint::ThreadState const &state, ::tch_checkpoint::ThreadStateGuard **return$) noexcept {
  ::std::unique_ptr<::tch_checkpoint::ThreadStateGuard> (*enter_thread_state$)(::tch_checkpoint::ThreadState const &) = ::tch_checkpoint::enter_thread_state;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::ThreadStateGuard *(enter_thread_state$(state).release());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$attach_rerun(::tch_checkpoint::BoxedRerun *rerun, ::tch_checkpoint::TensorList const &inputs, ::tch_checkpoint::TensorList const &outputs) noexcept {
  void (*attach_rerun$)(::rust::Box<::tch_checkpoint::BoxedRerun>, ::tch_checkpoint::TensorList const &, ::tch_checkpoint::TensorList const &) = ::tch_checkpoint::attach_rerun;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        attach_rerun$(::rust::Box<::tch_checkpoint::BoxedRerun>::from_raw(rerun), inputs, outputs);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$backward_from(::tch_checkpoint::TensorList const &outputs, ::tch_checkpoint::TensorList const &gradients) noexcept {
  void (*backward_from$)(::tch_checkpoint::TensorList const &, ::tch_checkpoint::TensorList const &) = ::tch_checkpoint::backward_from;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        backward_from$(outputs, gradients);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::std::uint64_t tch_checkpoint$cxxbridge1$206$next_node_number() noexcept {
  ::std::uint64_t (*next_node_number$)() = ::tch_checkpoint::next_node_number;
  return next_node_number$();
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$gradient_edge(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::Edge **return$) noexcept {
  ::std::unique_ptr<::tch_checkpoint::Edge> (*gradient_edge$)(::tch_checkpoint::RawTensor const &) = ::tch_checkpoint::gradient_edge;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::Edge *(gradient_edge$(tensor).release());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::std::size_t tch_checkpoint$cxxbridge1$206$node_id(::tch_checkpoint::Edge const &edge) noexcept {
  ::std::size_t (*node_id$)(::tch_checkpoint::Edge const &) = ::tch_checkpoint::node_id;
  return node_id$(edge);
}

::std::uint32_t tch_checkpoint$cxxbridge1$206$input_number(::tch_checkpoint::Edge const &edge) noexcept {
  ::std::uint32_t (*input_number$)(::tch_checkpoint::Edge const &) = ::tch_checkpoint::input_number;
  return input_number$(edge);
}

bool tch_checkpoint$cxxbridge1$206$is_made_since(::tch_checkpoint::Edge const &edge, ::std::uint64_t number) noexcept {
  bool (*is_made_since$)(::tch_checkpoint::Edge const &, ::std::uint64_t) = ::tch_checkpoint::is_made_since;
  return is_made_since$(edge, number);
}

bool tch_checkpoint$cxxbridge1$206$takes_fp16(::tch_checkpoint::Edge const &edge) noexcept {
  bool (*takes_fp16$)(::tch_checkpoint::Edge const &) = ::tch_checkpoint::takes_fp16;
  return takes_fp16$(edge);
}

bool tch_checkpoint$cxxbridge1$206$refuses_selection(::tch_checkpoint::Edge const &edge) noexcept {
  bool (*refuses_selection$)(::tch_checkpoint::Edge const &) = ::tch_checkpoint::refuses_selection;
  return refuses_selection$(edge);
}

::tch_checkpoint::RawTensor *tch_checkpoint$cxxbridge1$206$leaf_of(::tch_checkpoint::Edge const &edge) noexcept {
  ::tch_checkpoint::RawTensor *(*leaf_of$)(::tch_checkpoint::Edge const &) = ::tch_checkpoint::leaf_of;
  return leaf_of$(edge);
}

::std::size_t tch_checkpoint$cxxbridge1$206$next_count(::tch_checkpoint::Edge const &edge) noexcept {
  ::std::size_t (*next_count$)(::tch_checkpoint::Edge const &) = ::tch_checkpoint::next_count;
  return next_count$(edge);
}

::tch_checkpoint::Edge *tch_checkpoint$cxxbridge1$206$next_edge(::tch_checkpoint::Edge const &edge, ::std::size_t index) noexcept {
  ::std::unique_ptr<::tch_checkpoint::Edge> (*next_edge$)(::tch_checkpoint::Edge const &, ::std::size_t) = ::tch_checkpoint::next_edge;
  return next_edge$(edge, index).release();
}

void tch_checkpoint$cxxbridge1$206$set_next_edge(::tch_checkpoint::Edge const &edge, ::std::size_t index, ::tch_checkpoint::Edge const &next) noexcept {
  void (*set_next_edge$)(::tch_checkpoint::Edge const &, ::std::size_t, ::tch_checkpoint::Edge const &) = ::tch_checkpoint::set_next_edge;
  set_next_edge$(edge, index, next);
}

void tch_checkpoint$cxxbridge1$206$cut_next_edge(::tch_checkpoint::Edge const &edge, ::std::size_t index) noexcept {
  void (*cut_next_edge$)(::tch_checkpoint::Edge const &, ::std::size_t) = ::tch_checkpoint::cut_next_edge;
  cut_next_edge$(edge, index);
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$gradient_example(::tch_checkpoint::Edge const &edge, ::tch_checkpoint::RawTensor **return$) noexcept {
  ::tch_checkpoint::RawTensor *(*gradient_example$)(::tch_checkpoint::Edge const &) = ::tch_checkpoint::gradient_example;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::RawTensor *(gradient_example$(edge));
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$lead_to(::tch_checkpoint::RawTensor const &tensor, ::tch_checkpoint::Edge const &edge) noexcept {
  void (*lead_to$)(::tch_checkpoint::RawTensor const &, ::tch_checkpoint::Edge const &) = ::tch_checkpoint::lead_to;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        lead_to$(tensor, edge);
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$gradients_of(::tch_checkpoint::RawTensor const &output, ::tch_checkpoint::RawTensor const &gradient, ::tch_checkpoint::TensorList const &inputs, bool creates_graph, ::tch_checkpoint::TensorList **return$) noexcept {
  ::std::unique_ptr<::tch_checkpoint::TensorList> (*gradients_of$)(::tch_checkpoint::RawTensor const &, ::tch_checkpoint::RawTensor const &, ::tch_checkpoint::TensorList const &, bool) = ::tch_checkpoint::gradients_of;
  ::rust::repr::PtrLen throw$;
  ::rust::behavior::trycatch(
      [&] {
        new (return$) ::tch_checkpoint::TensorList *(gradients_of$(output, gradient, inputs, creates_graph).release());
        throw$.ptr = nullptr;
      },
      ::rust::detail::Fail(throw$));
  return throw$;
}

bool tch_checkpoint$cxxbridge1$206$keeps_graph() noexcept {
  bool (*keeps_graph$)() = ::tch_checkpoint::keeps_graph;
  return keeps_graph$();
}

bool tch_checkpoint$cxxbridge1$206$exchange_autocast_cache(bool enabled) noexcept {
  bool (*exchange_autocast_cache$)(bool) = ::tch_checkpoint::exchange_autocast_cache;
  return exchange_autocast_cache$(enabled);
}
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedKernel$operator$sizeof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedKernel$operator$alignof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedSaved$operator$sizeof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedSaved$operator$alignof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedBackward$operator$sizeof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedBackward$operator$alignof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedRerun$operator$sizeof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$BoxedRerun$operator$alignof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$RunningPass$operator$sizeof() noexcept;
::std::size_t tch_checkpoint$cxxbridge1$206$RunningPass$operator$alignof() noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$new_kernel(::tch_checkpoint::Schema *schema, ::rust::Box<::tch_checkpoint::BoxedKernel> *return$) noexcept;

bool tch_checkpoint$cxxbridge1$206$is_transparent(::tch_checkpoint::BoxedKernel const &kernel) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$observe_call(::tch_checkpoint::BoxedKernel const &kernel, ::tch_checkpoint::Call &call) noexcept;

bool tch_checkpoint$cxxbridge1$206$sees_writes(::tch_checkpoint::BoxedKernel const &kernel) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$observe_write(::tch_checkpoint::BoxedKernel const &kernel, ::tch_checkpoint::Call &call) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$observe_set_data(::tch_checkpoint::RawTensor const &tensor) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$is_packing(bool *return$) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$pack(::tch_checkpoint::RawTensor const &tensor, ::rust::Box<::tch_checkpoint::BoxedSaved> *return$) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$unpack(::tch_checkpoint::BoxedSaved const &saved, ::tch_checkpoint::RawTensor **return$) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$begin_backward(::tch_checkpoint::RunningPass const &pass, bool creates_graph, ::rust::Box<::tch_checkpoint::BoxedBackward> *return$) noexcept;

bool tch_checkpoint$cxxbridge1$206$stays_on_thread(::tch_checkpoint::BoxedBackward const &backward) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$end_backward(::tch_checkpoint::BoxedBackward *backward, ::std::int64_t id, bool succeeded) noexcept;

::tch_checkpoint::RunningPass *tch_checkpoint$cxxbridge1$206$list_pass() noexcept;

void tch_checkpoint$cxxbridge1$206$add_root(::tch_checkpoint::RunningPass const &pass, ::tch_checkpoint::Edge *root) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$run_rerun(::tch_checkpoint::BoxedRerun const &rerun, ::tch_checkpoint::TensorList const &gradients, ::tch_checkpoint::TensorList &results) noexcept;

void tch_checkpoint$cxxbridge1$206$release_rerun(::tch_checkpoint::BoxedRerun const &rerun) noexcept;

void tch_checkpoint$cxxbridge1$206$rerun_refusal(::tch_checkpoint::BoxedRerun const &rerun, ::rust::String *return$) noexcept;

bool tch_checkpoint$cxxbridge1$206$is_counting() noexcept;

void tch_checkpoint$cxxbridge1$206$note_allocation(::std::size_t address, ::std::size_t bytes) noexcept;

::std::size_t tch_checkpoint$cxxbridge1$206$take_block(::std::size_t bytes) noexcept;

bool tch_checkpoint$cxxbridge1$206$give_block(::std::size_t address) noexcept;

::rust::repr::PtrLen tch_checkpoint$cxxbridge1$206$after_failed_cpu_allocation(::rust::Str message, ::std::size_t attempts) noexcept;

void tch_checkpoint$cxxbridge1$206$explain_failed_backward(::rust::Str message, ::rust::String *return$) noexcept;
} // extern "C"
} // namespace tch_checkpoint

namespace std {
template <> struct hash<::tch_checkpoint::Device> {
  ::std::size_t operator()(::tch_checkpoint::Device const &self) const noexcept {
    return ::tch_checkpoint::tch_checkpoint$cxxbridge1$206$Device$operator$hash(self);
  }
};
} // namespace std

namespace tch_checkpoint {
bool Device::operator==(Device const &rhs) const noexcept {
  return tch_checkpoint$cxxbridge1$206$Device$operator$eq(*this, rhs);
}

bool Device::operator!=(Device const &rhs) const noexcept {
  return !(*this == rhs);
}

bool Stream::operator==(Stream const &rhs) const noexcept {
  return tch_checkpoint$cxxbridge1$206$Stream$operator$eq(*this, rhs);
}

bool Stream::operator!=(Stream const &rhs) const noexcept {
  return !(*this == rhs);
}

bool Header::operator==(Header const &rhs) const noexcept {
  return tch_checkpoint$cxxbridge1$206$Header$operator$eq(*this, rhs);
}

bool Header::operator!=(Header const &rhs) const noexcept {
  return !(*this == rhs);
}

::std::size_t BoxedKernel::layout::size() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedKernel$operator$sizeof();
}

::std::size_t BoxedKernel::layout::align() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedKernel$operator$alignof();
}

::std::size_t BoxedSaved::layout::size() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedSaved$operator$sizeof();
}

::std::size_t BoxedSaved::layout::align() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedSaved$operator$alignof();
}

::std::size_t BoxedBackward::layout::size() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedBackward$operator$sizeof();
}

::std::size_t BoxedBackward::layout::align() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedBackward$operator$alignof();
}

::std::size_t BoxedRerun::layout::size() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedRerun$operator$sizeof();
}

::std::size_t BoxedRerun::layout::align() noexcept {
  return tch_checkpoint$cxxbridge1$206$BoxedRerun$operator$alignof();
}

::std::size_t RunningPass::layout::size() noexcept {
  return tch_checkpoint$cxxbridge1$206$RunningPass$operator$sizeof();
}

::std::size_t RunningPass::layout::align() noexcept {
  return tch_checkpoint$cxxbridge1$206$RunningPass$operator$alignof();
}

::rust::Box<::tch_checkpoint::BoxedKernel> new_kernel(::tch_checkpoint::Schema schema) {
  ::rust::ManuallyDrop<::tch_checkpoint::Schema> schema$(::std::move(schema));
  ::rust::MaybeUninit<::rust::Box<::tch_checkpoint::BoxedKernel>> return$;
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$new_kernel(&schema$.value, &return$.value);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
  return ::std::move(return$.value);
}

bool is_transparent(::tch_checkpoint::BoxedKernel const &kernel) noexcept {
  return tch_checkpoint$cxxbridge1$206$is_transparent(kernel);
}

void observe_call(::tch_checkpoint::BoxedKernel const &kernel, ::tch_checkpoint::Call &call) {
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$observe_call(kernel, call);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
}

bool sees_writes(::tch_checkpoint::BoxedKernel const &kernel) noexcept {
  return tch_checkpoint$cxxbridge1$206$sees_writes(kernel);
}

void observe_write(::tch_checkpoint::BoxedKernel const &kernel, ::tch_checkpoint::Call &call) {
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$observe_write(kernel, call);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
}

void observe_set_data(::tch_checkpoint::RawTensor const &tensor) {
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$observe_set_data(tensor);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
}

bool is_packing() {
  ::rust::MaybeUninit<bool> return$;
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$is_packing(&return$.value);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
  return ::std::move(return$.value);
}

::rust::Box<::tch_checkpoint::BoxedSaved> pack(::tch_checkpoint::RawTensor const &tensor) {
  ::rust::MaybeUninit<::rust::Box<::tch_checkpoint::BoxedSaved>> return$;
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$pack(tensor, &return$.value);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
  return ::std::move(return$.value);
}

::tch_checkpoint::RawTensor *unpack(::tch_checkpoint::BoxedSaved const &saved) {
  ::rust::MaybeUninit<::tch_checkpoint::RawTensor *> return$;
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$unpack(saved, &return$.value);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
  return ::std::move(return$.value);
}

::rust::Box<::tch_checkpoint::BoxedBackward> begin_backward(::tch_checkpoint::RunningPass const &pass, bool creates_graph) {
  ::rust::MaybeUninit<::rust::Box<::tch_checkpoint::BoxedBackward>> return$;
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$begin_backward(pass, creates_graph, &return$.value);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
  return ::std::move(return$.value);
}

bool stays_on_thread(::tch_checkpoint::BoxedBackward const &backward) noexcept {
  return tch_checkpoint$cxxbridge1$206$stays_on_thread(backward);
}

void end_backward(::rust::Box<::tch_checkpoint::BoxedBackward> backward, ::std::int64_t id, bool succeeded) {
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$end_backward(backward.into_raw(), id, succeeded);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
}

::rust::Box<::tch_checkpoint::RunningPass> list_pass() noexcept {
  return ::rust::Box<::tch_checkpoint::RunningPass>::from_raw(tch_checkpoint$cxxbridge1$206$list_pass());
}

void add_root(::tch_checkpoint::RunningPass const &pass, ::std::unique_ptr<::tch_checkpoint::Edge> root) noexcept {
  tch_checkpoint$cxxbridge1$206$add_root(pass, root.release());
}

void run_rerun(::tch_checkpoint::BoxedRerun const &rerun, ::tch_checkpoint::TensorList const &gradients, ::tch_checkpoint::TensorList &results) {
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$run_rerun(rerun, gradients, results);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
}

void release_rerun(::tch_checkpoint::BoxedRerun const &rerun) noexcept {
  tch_checkpoint$cxxbridge1$206$release_rerun(rerun);
}

::rust::String rerun_refusal(::tch_checkpoint::BoxedRerun const &rerun) noexcept {
  ::rust::MaybeUninit<::rust::String> return$;
  tch_checkpoint$cxxbridge1$206$rerun_refusal(rerun, &return$.value);
  return ::std::move(return$.value);
}

bool is_counting() noexcept {
  return tch_checkpoint$cxxbridge1$206$is_counting();
}

void note_allocation(::std::size_t address, ::std::size_t bytes) noexcept {
  tch_checkpoint$cxxbridge1$206$note_allocation(address, bytes);
}

::std::size_t take_block(::std::size_t bytes) noexcept {
  return tch_checkpoint$cxxbridge1$206$take_block(bytes);
}

bool give_block(::std::size_t address) noexcept {
  return tch_checkpoint$cxxbridge1$206$give_block(address);
}

void after_failed_cpu_allocation(::rust::Str message, ::std::size_t attempts) {
  ::rust::repr::PtrLen error$ = tch_checkpoint$cxxbridge1$206$after_failed_cpu_allocation(message, attempts);
  if (error$.ptr) {
    throw ::rust::impl<::rust::Error>::error(error$);
  }
}

::rust::String explain_failed_backward(::rust::Str message) noexcept {
  ::rust::MaybeUninit<::rust::String> return$;
  tch_checkpoint$cxxbridge1$206$explain_failed_backward(message, &return$.value);
  return ::std::move(return$.value);
}
} // namespace tch_checkpoint

extern "C" {
void cxxbridge1$rust_vec$tch_checkpoint$Argument$new(::rust::Vec<::tch_checkpoint::Argument> const *ptr) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Argument$drop(::rust::Vec<::tch_checkpoint::Argument> *ptr) noexcept;
::std::size_t cxxbridge1$rust_vec$tch_checkpoint$Argument$len(::rust::Vec<::tch_checkpoint::Argument> const *ptr) noexcept;
::std::size_t cxxbridge1$rust_vec$tch_checkpoint$Argument$capacity(::rust::Vec<::tch_checkpoint::Argument> const *ptr) noexcept;
::tch_checkpoint::Argument const *cxxbridge1$rust_vec$tch_checkpoint$Argument$data_const(::rust::Vec<::tch_checkpoint::Argument> const *ptr) noexcept;
::tch_checkpoint::Argument *cxxbridge1$rust_vec$tch_checkpoint$Argument$data_mut(::rust::Vec<::tch_checkpoint::Argument> *ptr) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Argument$reserve_total(::rust::Vec<::tch_checkpoint::Argument> *ptr, ::std::size_t new_cap) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Argument$set_len(::rust::Vec<::tch_checkpoint::Argument> *ptr, ::std::size_t len) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Argument$truncate(::rust::Vec<::tch_checkpoint::Argument> *ptr, ::std::size_t len) noexcept;

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::Event>::type>::value, "definition of `::tch_checkpoint::Event` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::Event>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::Event>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$Event$null(::std::unique_ptr<::tch_checkpoint::Event> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Event>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Event$raw(::std::unique_ptr<::tch_checkpoint::Event> *ptr, ::std::unique_ptr<::tch_checkpoint::Event>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Event>(raw);
}
::std::unique_ptr<::tch_checkpoint::Event>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$Event$get(::std::unique_ptr<::tch_checkpoint::Event> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::Event>::pointer cxxbridge1$unique_ptr$tch_checkpoint$Event$release(::std::unique_ptr<::tch_checkpoint::Event> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Event$drop(::std::unique_ptr<::tch_checkpoint::Event> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::Event>::value>{}(ptr);
}

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::Captured>::type>::value, "definition of `::tch_checkpoint::Captured` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::Captured>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::Captured>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$Captured$null(::std::unique_ptr<::tch_checkpoint::Captured> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Captured>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Captured$raw(::std::unique_ptr<::tch_checkpoint::Captured> *ptr, ::std::unique_ptr<::tch_checkpoint::Captured>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Captured>(raw);
}
::std::unique_ptr<::tch_checkpoint::Captured>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$Captured$get(::std::unique_ptr<::tch_checkpoint::Captured> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::Captured>::pointer cxxbridge1$unique_ptr$tch_checkpoint$Captured$release(::std::unique_ptr<::tch_checkpoint::Captured> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Captured$drop(::std::unique_ptr<::tch_checkpoint::Captured> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::Captured>::value>{}(ptr);
}

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::Generator>::type>::value, "definition of `::tch_checkpoint::Generator` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::Generator>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::Generator>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$Generator$null(::std::unique_ptr<::tch_checkpoint::Generator> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Generator>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Generator$raw(::std::unique_ptr<::tch_checkpoint::Generator> *ptr, ::std::unique_ptr<::tch_checkpoint::Generator>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Generator>(raw);
}
::std::unique_ptr<::tch_checkpoint::Generator>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$Generator$get(::std::unique_ptr<::tch_checkpoint::Generator> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::Generator>::pointer cxxbridge1$unique_ptr$tch_checkpoint$Generator$release(::std::unique_ptr<::tch_checkpoint::Generator> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Generator$drop(::std::unique_ptr<::tch_checkpoint::Generator> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::Generator>::value>{}(ptr);
}

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::Replay>::type>::value, "definition of `::tch_checkpoint::Replay` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::Replay>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::Replay>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$Replay$null(::std::unique_ptr<::tch_checkpoint::Replay> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Replay>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Replay$raw(::std::unique_ptr<::tch_checkpoint::Replay> *ptr, ::std::unique_ptr<::tch_checkpoint::Replay>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Replay>(raw);
}
::std::unique_ptr<::tch_checkpoint::Replay>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$Replay$get(::std::unique_ptr<::tch_checkpoint::Replay> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::Replay>::pointer cxxbridge1$unique_ptr$tch_checkpoint$Replay$release(::std::unique_ptr<::tch_checkpoint::Replay> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Replay$drop(::std::unique_ptr<::tch_checkpoint::Replay> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::Replay>::value>{}(ptr);
}

void cxxbridge1$rust_vec$tch_checkpoint$Schema$new(::rust::Vec<::tch_checkpoint::Schema> const *ptr) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Schema$drop(::rust::Vec<::tch_checkpoint::Schema> *ptr) noexcept;
::std::size_t cxxbridge1$rust_vec$tch_checkpoint$Schema$len(::rust::Vec<::tch_checkpoint::Schema> const *ptr) noexcept;
::std::size_t cxxbridge1$rust_vec$tch_checkpoint$Schema$capacity(::rust::Vec<::tch_checkpoint::Schema> const *ptr) noexcept;
::tch_checkpoint::Schema const *cxxbridge1$rust_vec$tch_checkpoint$Schema$data_const(::rust::Vec<::tch_checkpoint::Schema> const *ptr) noexcept;
::tch_checkpoint::Schema *cxxbridge1$rust_vec$tch_checkpoint$Schema$data_mut(::rust::Vec<::tch_checkpoint::Schema> *ptr) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Schema$reserve_total(::rust::Vec<::tch_checkpoint::Schema> *ptr, ::std::size_t new_cap) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Schema$set_len(::rust::Vec<::tch_checkpoint::Schema> *ptr, ::std::size_t len) noexcept;
void cxxbridge1$rust_vec$tch_checkpoint$Schema$truncate(::rust::Vec<::tch_checkpoint::Schema> *ptr, ::std::size_t len) noexcept;

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::TensorList>::type>::value, "definition of `::tch_checkpoint::TensorList` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::TensorList>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::TensorList>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$TensorList$null(::std::unique_ptr<::tch_checkpoint::TensorList> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::TensorList>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$TensorList$raw(::std::unique_ptr<::tch_checkpoint::TensorList> *ptr, ::std::unique_ptr<::tch_checkpoint::TensorList>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::TensorList>(raw);
}
::std::unique_ptr<::tch_checkpoint::TensorList>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$TensorList$get(::std::unique_ptr<::tch_checkpoint::TensorList> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::TensorList>::pointer cxxbridge1$unique_ptr$tch_checkpoint$TensorList$release(::std::unique_ptr<::tch_checkpoint::TensorList> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$TensorList$drop(::std::unique_ptr<::tch_checkpoint::TensorList> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::TensorList>::value>{}(ptr);
}

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::ThreadState>::type>::value, "definition of `::tch_checkpoint::ThreadState` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::ThreadState>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::ThreadState>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$ThreadState$null(::std::unique_ptr<::tch_checkpoint::ThreadState> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::ThreadState>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$ThreadState$raw(::std::unique_ptr<::tch_checkpoint::ThreadState> *ptr, ::std::unique_ptr<::tch_checkpoint::ThreadState>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::ThreadState>(raw);
}
::std::unique_ptr<::tch_checkpoint::ThreadState>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$ThreadState$get(::std::unique_ptr<::tch_checkpoint::ThreadState> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::ThreadState>::pointer cxxbridge1$unique_ptr$tch_checkpoint$ThreadState$release(::std::unique_ptr<::tch_checkpoint::ThreadState> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$ThreadState$drop(::std::unique_ptr<::tch_checkpoint::ThreadState> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::ThreadState>::value>{}(ptr);
}

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::ThreadStateGuard>::type>::value, "definition of `::tch_checkpoint::ThreadStateGuard` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::ThreadStateGuard>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::ThreadStateGuard>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$ThreadStateGuard$null(::std::unique_ptr<::tch_checkpoint::ThreadStateGuard> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::ThreadStateGuard>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$ThreadStateGuard$raw(::std::unique_ptr<::tch_checkpoint::ThreadStateGuard> *ptr, ::std::unique_ptr<::tch_checkpoint::ThreadStateGuard>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::ThreadStateGuard>(raw);
}
::std::unique_ptr<::tch_checkpoint::ThreadStateGuard>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$ThreadStateGuard$get(::std::unique_ptr<::tch_checkpoint::ThreadStateGuard> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::ThreadStateGuard>::pointer cxxbridge1$unique_ptr$tch_checkpoint$ThreadStateGuard$release(::std::unique_ptr<::tch_checkpoint::ThreadStateGuard> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$ThreadStateGuard$drop(::std::unique_ptr<::tch_checkpoint::ThreadStateGuard> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::ThreadStateGuard>::value>{}(ptr);
}

::tch_checkpoint::BoxedRerun *cxxbridge1$box$tch_checkpoint$BoxedRerun$alloc() noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedRerun$dealloc(::tch_checkpoint::BoxedRerun *) noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedRerun$drop(::rust::Box<::tch_checkpoint::BoxedRerun> *ptr) noexcept;

static_assert(::rust::detail::is_complete<::std::remove_extent<::tch_checkpoint::Edge>::type>::value, "definition of `::tch_checkpoint::Edge` is required");
static_assert(sizeof(::std::unique_ptr<::tch_checkpoint::Edge>) == sizeof(void *), "");
static_assert(alignof(::std::unique_ptr<::tch_checkpoint::Edge>) == alignof(void *), "");
void cxxbridge1$unique_ptr$tch_checkpoint$Edge$null(::std::unique_ptr<::tch_checkpoint::Edge> *ptr) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Edge>();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Edge$raw(::std::unique_ptr<::tch_checkpoint::Edge> *ptr, ::std::unique_ptr<::tch_checkpoint::Edge>::pointer raw) noexcept {
  ::new (ptr) ::std::unique_ptr<::tch_checkpoint::Edge>(raw);
}
::std::unique_ptr<::tch_checkpoint::Edge>::element_type const *cxxbridge1$unique_ptr$tch_checkpoint$Edge$get(::std::unique_ptr<::tch_checkpoint::Edge> const &ptr) noexcept {
  return ptr.get();
}
::std::unique_ptr<::tch_checkpoint::Edge>::pointer cxxbridge1$unique_ptr$tch_checkpoint$Edge$release(::std::unique_ptr<::tch_checkpoint::Edge> &ptr) noexcept {
  return ptr.release();
}
void cxxbridge1$unique_ptr$tch_checkpoint$Edge$drop(::std::unique_ptr<::tch_checkpoint::Edge> *ptr) noexcept {
  ::rust::deleter_if<::rust::detail::is_complete<::tch_checkpoint::Edge>::value>{}(ptr);
}

::tch_checkpoint::BoxedKernel *cxxbridge1$box$tch_checkpoint$BoxedKernel$alloc() noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedKernel$dealloc(::tch_checkpoint::BoxedKernel *) noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedKernel$drop(::rust::Box<::tch_checkpoint::BoxedKernel> *ptr) noexcept;

::tch_checkpoint::BoxedSaved *cxxbridge1$box$tch_checkpoint$BoxedSaved$alloc() noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedSaved$dealloc(::tch_checkpoint::BoxedSaved *) noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedSaved$drop(::rust::Box<::tch_checkpoint::BoxedSaved> *ptr) noexcept;

::tch_checkpoint::BoxedBackward *cxxbridge1$box$tch_checkpoint$BoxedBackward$alloc() noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedBackward$dealloc(::tch_checkpoint::BoxedBackward *) noexcept;
void cxxbridge1$box$tch_checkpoint$BoxedBackward$drop(::rust::Box<::tch_checkpoint::BoxedBackward> *ptr) noexcept;

::tch_checkpoint::RunningPass *cxxbridge1$box$tch_checkpoint$RunningPass$alloc() noexcept;
void cxxbridge1$box$tch_checkpoint$RunningPass$dealloc(::tch_checkpoint::RunningPass *) noexcept;
void cxxbridge1$box$tch_checkpoint$RunningPass$drop(::rust::Box<::tch_checkpoint::RunningPass> *ptr) noexcept;
} // extern "C"

namespace rust {
inline namespace cxxbridge1 {
template <>
Vec<::tch_checkpoint::Argument>::Vec() noexcept {
  cxxbridge1$rust_vec$tch_checkpoint$Argument$new(this);
}
template <>
void Vec<::tch_checkpoint::Argument>::drop() noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$drop(this);
}
template <>
::std::size_t Vec<::tch_checkpoint::Argument>::size() const noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$len(this);
}
template <>
::std::size_t Vec<::tch_checkpoint::Argument>::capacity() const noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$capacity(this);
}
template <>
::tch_checkpoint::Argument const *Vec<::tch_checkpoint::Argument>::data() const noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$data_const(this);
}
template <>
::tch_checkpoint::Argument *Vec<::tch_checkpoint::Argument>::data() noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$data_mut(this);
}
template <>
void Vec<::tch_checkpoint::Argument>::reserve_total(::std::size_t new_cap) noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$reserve_total(this, new_cap);
}
template <>
void Vec<::tch_checkpoint::Argument>::set_len(::std::size_t len) noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$set_len(this, len);
}
template <>
void Vec<::tch_checkpoint::Argument>::truncate(::std::size_t len) {
  return cxxbridge1$rust_vec$tch_checkpoint$Argument$truncate(this, len);
}
template <>
Vec<::tch_checkpoint::Schema>::Vec() noexcept {
  cxxbridge1$rust_vec$tch_checkpoint$Schema$new(this);
}
template <>
void Vec<::tch_checkpoint::Schema>::drop() noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$drop(this);
}
template <>
::std::size_t Vec<::tch_checkpoint::Schema>::size() const noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$len(this);
}
template <>
::std::size_t Vec<::tch_checkpoint::Schema>::capacity() const noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$capacity(this);
}
template <>
::tch_checkpoint::Schema const *Vec<::tch_checkpoint::Schema>::data() const noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$data_const(this);
}
template <>
::tch_checkpoint::Schema *Vec<::tch_checkpoint::Schema>::data() noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$data_mut(this);
}
template <>
void Vec<::tch_checkpoint::Schema>::reserve_total(::std::size_t new_cap) noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$reserve_total(this, new_cap);
}
template <>
void Vec<::tch_checkpoint::Schema>::set_len(::std::size_t len) noexcept {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$set_len(this, len);
}
template <>
void Vec<::tch_checkpoint::Schema>::truncate(::std::size_t len) {
  return cxxbridge1$rust_vec$tch_checkpoint$Schema$truncate(this, len);
}
template <>
::tch_checkpoint::BoxedRerun *Box<::tch_checkpoint::BoxedRerun>::allocation::alloc() noexcept {
  return cxxbridge1$box$tch_checkpoint$BoxedRerun$alloc();
}
template <>
void Box<::tch_checkpoint::BoxedRerun>::allocation::dealloc(::tch_checkpoint::BoxedRerun *ptr) noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedRerun$dealloc(ptr);
}
template <>
void Box<::tch_checkpoint::BoxedRerun>::drop() noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedRerun$drop(this);
}
template <>
::tch_checkpoint::BoxedKernel *Box<::tch_checkpoint::BoxedKernel>::allocation::alloc() noexcept {
  return cxxbridge1$box$tch_checkpoint$BoxedKernel$alloc();
}
template <>
void Box<::tch_checkpoint::BoxedKernel>::allocation::dealloc(::tch_checkpoint::BoxedKernel *ptr) noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedKernel$dealloc(ptr);
}
template <>
void Box<::tch_checkpoint::BoxedKernel>::drop() noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedKernel$drop(this);
}
template <>
::tch_checkpoint::BoxedSaved *Box<::tch_checkpoint::BoxedSaved>::allocation::alloc() noexcept {
  return cxxbridge1$box$tch_checkpoint$BoxedSaved$alloc();
}
template <>
void Box<::tch_checkpoint::BoxedSaved>::allocation::dealloc(::tch_checkpoint::BoxedSaved *ptr) noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedSaved$dealloc(ptr);
}
template <>
void Box<::tch_checkpoint::BoxedSaved>::drop() noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedSaved$drop(this);
}
template <>
::tch_checkpoint::BoxedBackward *Box<::tch_checkpoint::BoxedBackward>::allocation::alloc() noexcept {
  return cxxbridge1$box$tch_checkpoint$BoxedBackward$alloc();
}
template <>
void Box<::tch_checkpoint::BoxedBackward>::allocation::dealloc(::tch_checkpoint::BoxedBackward *ptr) noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedBackward$dealloc(ptr);
}
template <>
void Box<::tch_checkpoint::BoxedBackward>::drop() noexcept {
  cxxbridge1$box$tch_checkpoint$BoxedBackward$drop(this);
}
template <>
::tch_checkpoint::RunningPass *Box<::tch_checkpoint::RunningPass>::allocation::alloc() noexcept {
  return cxxbridge1$box$tch_checkpoint$RunningPass$alloc();
}
template <>
void Box<::tch_checkpoint::RunningPass>::allocation::dealloc(::tch_checkpoint::RunningPass *ptr) noexcept {
  cxxbridge1$box$tch_checkpoint$RunningPass$dealloc(ptr);
}
template <>
void Box<::tch_checkpoint::RunningPass>::drop() noexcept {
  cxxbridge1$box$tch_checkpoint$RunningPass$drop(this);
}
} // namespace cxxbridge1
} // namespace rust
