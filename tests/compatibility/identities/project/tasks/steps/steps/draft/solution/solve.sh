#!/bin/bash
echo drafted >text
