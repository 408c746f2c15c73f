// Reads a cubin, which is an ELF file. Like the driver, it trusts the file's offsets.

#pragma once

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

namespace gradwire::backends::cuda {

class ElfFile {
 public:
  // NVIDIA's kinds of record. `cuobjdump -elf` prints them by name.
  enum Record : uint8_t { kMaxThreads = 0x05, kStackSize = 0x12, kRegisterCount = 0x2f };

  explicit ElfFile(const char* image) : image_(image), header_(Read<Elf64_Ehdr>(image)) {}

  size_t Size() const {
    size_t end = std::max(header_.e_phoff + header_.e_phnum * header_.e_phentsize,
                          header_.e_shoff + header_.e_shnum * header_.e_shentsize);
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      const Elf64_Shdr section = Section(i);
      if (section.sh_type != SHT_NOBITS) end = std::max(end, section.sh_offset + section.sh_size);
    }
    return end;
  }

  // 90 for sm_90.
  int Architecture() const {
    const bool second_byte = header_.e_ident[EI_ABIVERSION] >= 8;
    return (second_byte ? header_.e_flags >> 8 : header_.e_flags) & 0xff;
  }

  // Of size zero if there is no such section.
  Elf64_Shdr Find(std::string_view name) const {
    const char* names = image_ + Section(header_.e_shstrndx).sh_offset;
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      if (name == names + Section(i).sh_name) return Section(i);
    }
    return {};
  }

  // The symbol of each __global__ function, by name.
  std::map<std::string, uint32_t> Kernels() const {
    constexpr uint8_t kEntry = 0x10;
    std::map<std::string, uint32_t> kernels;
    const std::string_view symbols = Contents(".symtab");
    for (uint32_t i = 0; i < symbols.size() / sizeof(Elf64_Sym); ++i) {
      const auto symbol = Read<Elf64_Sym>(&symbols[i * sizeof(Elf64_Sym)]);
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || !(symbol.st_other & kEntry)) continue;
      kernels[&Contents(".strtab")[symbol.st_name]] = i;
    }
    return kernels;
  }

  // Zero if it is not recorded.
  uint32_t Attribute(Record kind, uint32_t symbol) const {
    uint32_t value = 0;
    ForEachPayload(".nv.info", kind, [&](const char* payload) {
      if (Read<uint32_t>(payload) == symbol) value = Read<uint32_t>(payload + 4);
    });
    return value;
  }

  // What __launch_bounds__ allows.
  uint32_t MostThreads(const std::string& kernel) const {
    uint32_t most = 1024;
    ForEachPayload(".nv.info." + kernel, kMaxThreads,
                   [&](const char* payload) { most = Read<uint32_t>(payload); });
    return most;
  }

 private:
  // An image need not be aligned.
  template <typename T>
  static T Read(const char* at) {
    T value;
    std::memcpy(&value, at, sizeof value);
    return value;
  }

  Elf64_Shdr Section(size_t index) const {
    return Read<Elf64_Shdr>(image_ + header_.e_shoff + index * header_.e_shentsize);
  }

  std::string_view Contents(std::string_view name) const {
    const Elf64_Shdr section = Find(name);
    return {image_ + section.sh_offset, section.sh_size};
  }

  // A record is a format byte, a kind byte and 16 bits, which in a sized record give the length of
  // the payload that follows.
  template <typename Visit>
  void ForEachPayload(std::string_view section, Record kind, Visit visit) const {
    constexpr uint8_t kSized = 0x04;
    for (std::string_view records = Contents(section); records.size() >= 4;) {
      const size_t length = records[0] == kSized ? Read<uint16_t>(&records[2]) : 0;
      if (length > 0 && Read<uint8_t>(&records[1]) == kind) visit(&records[4]);
      records.remove_prefix(std::min(4 + length, records.size()));
    }
  }

  const char* image_;
  Elf64_Ehdr header_;
};

}  // namespace gradwire::backends::cuda
