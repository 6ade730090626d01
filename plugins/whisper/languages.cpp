#include "languages.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace plimsoll::whisper {
namespace {

constexpr std::pair<std::string_view, std::string_view> kCodesByName[] = {
    {"afrikaans", "af"},  {"amharic", "am"},    {"arabic", "ar"},     {"assamese", "as"},       {"azerbaijani", "az"},
    {"bashkir", "ba"},    {"belarusian", "be"}, {"bulgarian", "bg"},  {"bengali", "bn"},        {"tibetan", "bo"},
    {"breton", "br"},     {"bosnian", "bs"},    {"catalan", "ca"},    {"czech", "cs"},          {"welsh", "cy"},
    {"danish", "da"},     {"german", "de"},     {"greek", "el"},      {"english", "en"},        {"spanish", "es"},
    {"estonian", "et"},   {"basque", "eu"},     {"persian", "fa"},    {"finnish", "fi"},        {"faroese", "fo"},
    {"french", "fr"},     {"galician", "gl"},   {"gujarati", "gu"},   {"hausa", "ha"},          {"hawaiian", "haw"},
    {"hebrew", "he"},     {"hindi", "hi"},      {"croatian", "hr"},   {"haitian creole", "ht"}, {"hungarian", "hu"},
    {"armenian", "hy"},   {"indonesian", "id"}, {"icelandic", "is"},  {"italian", "it"},        {"japanese", "ja"},
    {"javanese", "jw"},   {"jv", "jw"},         {"georgian", "ka"},   {"kazakh", "kk"},         {"khmer", "km"},
    {"kannada", "kn"},    {"korean", "ko"},     {"latin", "la"},      {"luxembourgish", "lb"},  {"lingala", "ln"},
    {"lao", "lo"},        {"lithuanian", "lt"}, {"latvian", "lv"},    {"malagasy", "mg"},       {"maori", "mi"},
    {"macedonian", "mk"}, {"malayalam", "ml"},  {"mongolian", "mn"},  {"marathi", "mr"},        {"malay", "ms"},
    {"maltese", "mt"},    {"burmese", "my"},    {"myanmar", "my"},    {"nepali", "ne"},         {"dutch", "nl"},
    {"nynorsk", "nn"},    {"nb", "no"},         {"norwegian", "no"},  {"occitan", "oc"},        {"punjabi", "pa"},
    {"polish", "pl"},     {"pashto", "ps"},     {"portuguese", "pt"}, {"romanian", "ro"},       {"russian", "ru"},
    {"sanskrit", "sa"},   {"sindhi", "sd"},     {"sinhala", "si"},    {"slovak", "sk"},         {"slovenian", "sl"},
    {"shona", "sn"},      {"somali", "so"},     {"albanian", "sq"},   {"serbian", "sr"},        {"sundanese", "su"},
    {"swedish", "sv"},    {"swahili", "sw"},    {"tamil", "ta"},      {"telugu", "te"},         {"tajik", "tg"},
    {"thai", "th"},       {"turkmen", "tk"},    {"tagalog", "tl"},    {"turkish", "tr"},        {"tatar", "tt"},
    {"ukrainian", "uk"},  {"urdu", "ur"},       {"uzbek", "uz"},      {"vietnamese", "vi"},     {"yiddish", "yi"},
    {"yoruba", "yo"},     {"cantonese", "yue"}, {"chinese", "zh"},    {"mandarin", "zh"},
};

}  // namespace

std::string language_code(std::string_view language) {
  std::string lower(language.substr(0, language.find_first_of("-_")));
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  for (const auto& [name, code] : kCodesByName) {
    if (name == lower) return std::string(code);
  }
  return lower;
}

bool is_written_without_spaces(std::string_view code) {
  constexpr std::array<std::string_view, 8> kCodes = {"bo", "ja", "km", "lo", "my", "th", "yue", "zh"};
  return std::find(kCodes.begin(), kCodes.end(), code) != kCodes.end();
}

}  // namespace plimsoll::whisper
