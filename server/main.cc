#include "server/serve.h"

int main(int argc, char** argv) { return bitraster::ServerMain(argc, argv, bitraster::OpenDevice); }
